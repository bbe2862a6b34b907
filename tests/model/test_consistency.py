"""A model file whose checksums hold, but whose parts disagree, is refused when it is opened."""

import json
import zipfile
from dataclasses import replace

import pytest

import aezoo

QUICK = {
    "residual-svd": {},
    "residual-mixture": {},
    "logistic": {},
    "nearest-neighbour": {},
    "autoencoder": {"autoencoder.epochs": 1, "autoencoder.sizes": [2]},
}


@pytest.fixture(scope="module")
def models(blobs):
    return {name: aezoo.fit(blobs, name, settings=settings) for name, settings in QUICK.items()}


def refusal(model, change):
    model.save("m.aezoo")
    with zipfile.ZipFile("m.aezoo") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["manifest.json"])
    change(manifest)
    with zipfile.ZipFile("m.aezoo", "w") as archive:
        for name, content in (members | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    with pytest.raises(aezoo.AezooError, match=r"m\.aezoo is damaged") as refused:
        aezoo.load("m.aezoo")
    return str(refused.value)


def with_classes(count):
    def change(manifest):
        manifest.update(classes=[str(label) for label in range(count)], label_values=[])
        manifest["stages"][-1]["spec"]["classes"] = count

    return change


def with_columns(count, *, in_spec):
    def change(manifest):
        first = manifest["preparation"]["columns"][0]
        manifest["preparation"]["columns"] = [first | {"name": f"x{i}"} for i in range(count)]
        if in_spec:
            shapes = {"input_shape": [count], "target_shape": [count], "units": [1] * count}
            manifest["stages"][0]["spec"] |= shapes

    return change


def with_spec(**fields):
    return lambda manifest: manifest["stages"][-1]["spec"].update(fields)


CHANGES = {
    "a class too many": with_classes(4),
    "a class too few": with_classes(2),
    "a million classes": with_classes(10**6),
    "a million classes in the spec": with_spec(classes=10**6),
    "one label twice": lambda manifest: manifest.update(classes=["0", "1", "1"]),
    "a label value too few": lambda manifest: manifest["label_values"].pop(),
    "a column too many": with_columns(7, in_spec=False),
    "a column too many in the spec too": with_columns(7, in_spec=True),
    "a column too few in the spec too": with_columns(5, in_spec=True),
    "a huge input": with_spec(input_shape=[10**6, 10**6]),
    "a huge target": with_spec(target_shape=[10**12]),
    "no stages": lambda manifest: manifest.update(stages=[], classifier=None),
    "a classifier as an encoder": lambda m: m.update(encoders=[m["classifier"]], classifier=None),
}


@pytest.mark.parametrize("name", ["residual-svd", "residual-mixture", "nearest-neighbour"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_manifest_that_disagrees_with_its_arrays_is_refused(models, name, change):
    refusal(models[name], CHANGES[change])


def test_settings_that_ask_for_endless_layers_are_refused(models):
    def change(manifest):
        manifest["stages"][0]["settings"]["sizes"] = [4] * 100_000

    assert "more layers" in refusal(models["autoencoder"], change)


def test_a_stage_must_take_the_codes_of_the_one_before(models):
    first, second = (models[name].fitted for name in ("autoencoder", "logistic"))
    chain = replace(
        second.chain,
        stages=first.chain.stages | second.chain.stages,
        encoders=first.chain.encoders,
    )
    assert "codes that reach it" in refusal(aezoo.Model(replace(second, chain=chain)), dict)


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("labels", lambda labels: labels + 1),
        ("novelty", lambda n: n[1:]),
        ("temperature", lambda _: -1.0),
    ],
)
def test_calibration_arrays_must_fit_each_other_and_the_classes(models, field, change):
    fitted = models["residual-svd"].fitted
    changed = replace(fitted.calibration, **{field: change(getattr(fitted.calibration, field))})
    assert "calibration" in refusal(aezoo.Model(replace(fitted, calibration=changed)), dict)
