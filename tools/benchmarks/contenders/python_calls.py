"""Time calls in one Python process, without imports. Usage: python_calls.py aezoo|peers.

It runs in a folder from tables.py. Each line that it prints is a JSON list: the call, its seconds,
its processor seconds, and its quality if it has one.
"""

import json
import sys
import time

from sklearn.metrics import accuracy_score, roc_auc_score
from with_libraries import boosting, load, read, save, scaled


def timed(name, call, quality=None, times=1):
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(times):
        answer = call()
    spent = (time.perf_counter() - wall) / times, (time.process_time() - cpu) / times
    print(json.dumps([name, *spent, quality and quality(answer)]))
    return answer


def calls(fit, store, restore, predict, classifier, detector, transformer):
    (x, y), (new, truth) = read("classes/train.csv"), read("new.csv")
    odd, kinds = read("normal/test.csv")

    def accuracy(predictions):
        return f"accuracy {accuracy_score(truth, predictions):.3f}"

    def auroc(scores):
        return f"AUROC {roc_auc_score(kinds == 'anomaly', scores):.3f}"

    store(timed("aezoo.fit", lambda: fit(x, y)))
    model = timed("aezoo.load", restore)
    timed("Model.predict, first call", lambda: predict(model, new), accuracy)
    timed("Model.predict, again", lambda: predict(model, new))
    timed("Model.predict, one row", lambda: predict(model, new[:1]), times=20)
    timed("ZooClassifier", lambda: classifier.fit(x, y).predict(new), accuracy)
    timed("ZooDetector", lambda: detector(x, odd), auroc)
    timed("ZooTransformer", lambda: transformer.fit_transform(x))


if sys.argv[1] == "aezoo":
    import aezoo
    from aezoo import ZooClassifier, ZooDetector, ZooTransformer, fit

    calls(
        lambda x, y: fit((x, y)),
        lambda model: model.save("python.aezoo"),
        lambda: aezoo.load("python.aezoo"),
        lambda model, x: model.predict(x)["prediction"],
        ZooClassifier(),
        lambda x, odd: -ZooDetector().fit(x).score_samples(odd),
        ZooTransformer("pca-2d"),
    )
else:
    import sklearn.compose  # noqa: F401 - so that `scaled` does not import it while it is timed
    from pyod.models.knn import KNN
    from sklearn.decomposition import PCA

    calls(
        boosting().fit,
        lambda model: save(model, "python"),
        lambda: load("python"),
        lambda model, x: model.predict(x),
        boosting(),
        lambda x, odd: scaled(KNN()).fit(x).decision_function(odd),
        scaled(PCA(2)),
    )
