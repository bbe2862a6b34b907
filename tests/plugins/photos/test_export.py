"""The defaults for photographs as ONNX files, behind a tiny network."""

import numpy as np
from PIL import Image

import aezoo


def resized(pictures, metadata):
    """As the file's metadata says."""
    assert metadata["resize"] == "stretch"
    size, how = (
        (metadata["width"], metadata["height"]),
        Image.Resampling[metadata["filter"].upper()],
    )
    return np.stack([Image.fromarray(picture).resize(size, how) for picture in pictures])


def test_the_classifier_answers_as_predict_does(tiny, cloth, exported):
    x = np.concatenate([cloth(15), cloth(15, 1, (200, 30, 30))])
    model = aezoo.fit((x, np.arange(30) // 15), "residual-photos", settings=tiny("dinov2"))
    file = exported(model, false_reject_rate=0.2)
    new = np.concatenate([cloth(3, 2), cloth(3, 3, (200, 30, 30)), cloth(3, 4, (0, 0, 255))])
    predicted = model.predict(new, false_reject_rate=0.2, probabilities=True)
    assert file.check(resized(new, file.metadata["pictures"]), predicted)["rejected"][6:].all()


def test_the_detector_answers_as_predict_does_and_maps_the_defect(tiny, cloth, exported):
    settings = tiny("dinov2-patches") | {"patch-subspaces.rank": 4}
    model = aezoo.fit(cloth(20), "defects", settings=settings)
    model = model.update(cloth(6, 5, (40, 40, 40)), name="blot")
    file = exported(model, false_reject_rate=0.2)
    new = np.concatenate([cloth(3, 1), cloth(3, 2, (40, 40, 40))])
    predicted = model.predict(new, false_reject_rate=0.2)
    maps = file.check(resized(new, file.metadata["pictures"]), predicted)["anomaly_map"]
    peaks = np.array([np.unravel_index(each.argmax(), each.shape) for each in maps[3:]])
    pixels = (peaks + 0.5) * 48 / maps.shape[1]
    assert (np.abs(pixels - (12, 36)) <= 6).all()
