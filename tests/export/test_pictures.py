"""Exported models of small pictures. Those of photographs are tested beside their plugins."""

import numpy as np
import pytest

import aezoo


@pytest.fixture(scope="module")
def pictures(digits):
    """The bytes of 0s, 1s and 2s, with one channel, and their labels."""
    kept = digits[1] < 3
    return np.rint(255 * digits[0][kept, ..., None]).astype(np.uint8), digits[1][kept]


@pytest.mark.parametrize("deskew", [False, True])
def test_the_default_classifier_and_detector_answer_as_predict_does(pictures, exported, deskew):
    x, y = pictures
    options = {"normal": 0} if deskew else {}
    model = aezoo.fit((x[:120], y[:120]), settings={"gradients.deskew": deskew}, **options)
    assert model.fitted.combination == ("anomaly-gradients" if deskew else "residual-gradients")
    file, new = exported(model, false_reject_rate=0.1), x[120:170]
    found = file.check(new, model.predict(new, false_reject_rate=0.1, probabilities=True))
    np.testing.assert_allclose(found["code"], model.encode(new), atol=1e-3)
    assert file.inputs == {"pictures": ("tensor(uint8)", ["rows", 8, 8, 1])}
    assert file.metadata["pictures"]["resize"] == "pad"
    assert file(new[:0])["scores"].shape == (0, len(model.classes))


@pytest.mark.parametrize(
    ("combination", "stages", "outputs"),
    [
        ("residual-ae", ["class-autoencoder"], {"prediction", "scores", "probabilities"}),
        ("sae-layer3", ["sae"], {"prediction", "scores", "probabilities"}),
        ("denoise-mlp", ["sae", "denoiser", "mlp"], {"prediction", "code", "reconstruction"}),
        ("embed-stacked", ["sae", "embed2"], {"prediction", "scores", "code"}),
    ],
)
def test_the_classic_families_are_exported(pictures, exported, combination, stages, outputs):
    x, y = pictures
    settings = {f"{stage}.epochs": 1 for stage in stages}
    model = aezoo.fit((x[:60], y[:60]), combination, settings=settings)
    assert outputs <= set(exported(model).check(x[60:99], model.predict(x[60:99])))


@pytest.mark.parametrize(("dtype", "white", "taken"), [("u1", 255, "u1"), ("u2", 65535, "f4")])
def test_a_reconstruction_is_in_the_units_of_the_input_with_its_channels_last(
    exported, dtype, white, taken
):
    channels_first = np.random.default_rng(0).integers(0, white, (30, 3, 6, 5)).astype(dtype)
    model = aezoo.fit(channels_first, "pca", settings={"pca.components": 4})
    file, given = exported(model), np.moveaxis(channels_first, 1, 3).astype(taken)
    found = file.check(given, model.predict(channels_first))
    drawn = np.moveaxis(model.reconstruct(channels_first), 1, 3)
    assert found["reconstruction"].dtype == given.dtype
    np.testing.assert_allclose(found["reconstruction"], drawn, atol=1)
    low, high = (file.metadata["pictures"][key] for key in ("black", "white"))
    errors = np.mean(((drawn.astype(float) - given) / (high - low)) ** 2, axis=3)
    np.testing.assert_allclose(found["anomaly_map"], errors, atol=0.01)
