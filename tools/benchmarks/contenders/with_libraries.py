"""The jobs of aezoo's commands, as users of other libraries would write them.

Usage: with_libraries.py JOB [ARGUMENT...], in a folder from tables.py. A job imports only what it
needs, and keeps each library's defaults.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def read(path):
    """The features, with text as categories, and the labels."""
    frame = pd.read_csv(path)
    y = frame.pop("label") if "label" in frame else None
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category")), y


def save(model, name):
    Path(f"{name}.pickle").write_bytes(pickle.dumps(model))


def load(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def boosting(**settings):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(verbose=-1, **settings)


def scaled(*steps):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    columns = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, *steps)


def fit():
    save(model := boosting().fit(*read("classes/train.csv")), "boosting")
    print(f"accuracy {model.score(*read('classes/test.csv')):.4f}")


def predict():
    model, (x, _) = load("boosting"), read("new.csv")
    chances = pd.DataFrame(model.predict_proba(x), columns=model.classes_, dtype="float32")
    chances.assign(prediction=chances.idxmax(axis=1)).to_csv("out.csv")


def evaluate():
    from sklearn.metrics import classification_report, log_loss, roc_auc_score

    model, (x, y) = load("boosting"), read("new.csv")
    chances = model.predict_proba(x)
    print(classification_report(y, model.classes_[chances.argmax(axis=1)], digits=4))
    print(log_loss(y, chances), roc_auc_score(y, chances, multi_class="ovr"))


def explain(rows):
    import shap

    x = read("new.csv")[0][: int(rows)]
    print(shap.TreeExplainer(load("boosting")).shap_values(x).tolist())


def impute():
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    x, _ = read("gaps.csv")
    numbers = x.select_dtypes("number").columns
    x[numbers] = IterativeImputer().fit_transform(x[numbers]).round(4)
    x.to_csv("out.csv", index=False)


def outliers():
    from pyod.models.knn import KNN

    detector = scaled(KNN()).fit(read("odd.csv")[0])[-1]
    answers = {"anomaly_score": detector.decision_scores_, "rejected": detector.labels_}
    pd.DataFrame(answers).to_csv("out.csv")


def fit_normal():
    from pyod.models.knn import KNN
    from sklearn.metrics import roc_auc_score

    save(model := scaled(KNN()).fit(read("normal/train.csv")[0]), "detector")
    x, y = read("normal/test.csv")
    print(f"anomaly_auroc {roc_auc_score(y == 'anomaly', model.decision_function(x)):.4f}")


def detect():
    scores = load("detector").decision_function(read("odd.csv")[0])
    pd.DataFrame({"anomaly_score": scores}).to_csv("out.csv")


def refit():
    save(boosting().fit(*read("classes/train.csv")), "grown")


def embed():
    from umap import UMAP

    places = scaled(UMAP()).fit_transform(read("classes/train.csv")[0])
    pd.DataFrame(places).to_csv("out.csv")


def fit_pca():
    from sklearn.decomposition import PCA
    from sklearn.mixture import GaussianMixture

    model = scaled(PCA(8))
    codes = model.fit_transform(read("classes/train.csv")[0])
    save((model, GaussianMixture(10, random_state=0).fit(codes)), "pca")


def _write_decoded(model, codes):
    columns, x = model[0], model[-1].inverse_transform(codes)
    parts = [
        pd.DataFrame(step.inverse_transform(x[:, columns.output_indices_[name]]))
        for name, step, _ in columns.transformers_
    ]
    pd.concat(parts, axis=1).round(4).to_csv("out.csv", index=False)


def reconstruct():
    model, _ = load("pca")
    _write_decoded(model, model.transform(read("new.csv")[0]))


def sample(rows):
    model, mixture = load("pca")
    _write_decoded(model, mixture.sample(int(rows))[0])


def folds(count):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    x, y = read("classes/train.csv")
    models = {"boosting": boosting(), "logistic": scaled(LogisticRegression())}
    right = {name: cross_val_predict(m, x, y, cv=int(count)) == y for name, m in models.items()}
    pd.DataFrame(right).to_csv("right.csv", index=False)
    print(f"accuracy {right['boosting'].mean():.4f}")


def tune(trials):
    import optuna
    from sklearn.model_selection import train_test_split

    x, y = read("classes/train.csv")
    x_fit, x_held, y_fit, y_held = train_test_split(x, y, random_state=0)

    def accuracy(trial):
        leaves = trial.suggest_int("num_leaves", 8, 128, log=True)
        rate = trial.suggest_float("learning_rate", 0.03, 0.3, log=True)
        model = boosting(num_leaves=leaves, learning_rate=rate)
        return model.fit(x_fit, y_fit).score(x_held, y_held)

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(accuracy, n_trials=int(trials))
    model = boosting(**study.best_params).fit(x, y)
    print(f"accuracy {model.score(*read('classes/test.csv')):.4f}")


def leaderboard():
    board = pd.read_csv("right.csv").agg(["mean", "sem"]).T
    print(board.assign(margin=1.96 * board["sem"]).sort_values("mean", ascending=False))


def compare():
    from scipy.stats import ttest_rel

    test = ttest_rel(*pd.read_csv("right.csv").to_numpy(np.float64).T)
    print(test, test.confidence_interval())


def report():
    import matplotlib.pyplot as plt

    board = pd.read_csv("right.csv").agg(["mean", "sem"]).T
    board["mean"].plot.barh(xerr=1.96 * board["sem"])
    plt.savefig("board.png")
    Path("out.html").write_text(board.to_html() + '<img src="board.png">')


def check():
    from sklearn.linear_model import LogisticRegression
    from sklearn.utils.estimator_checks import check_estimator

    check_estimator(LogisticRegression(), on_fail=None)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
