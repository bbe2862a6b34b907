import json
import pickle
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import aezoo
from aezoo import modelfile


@pytest.fixture(scope="module")
def model(blobs):
    return aezoo.fit(blobs, "residual-svd")


@pytest.fixture
def saved(model):
    model.save("m.aezoo")
    return Path("m.aezoo")


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop("manifest.json"))
    change(manifest, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in {"manifest.json": json.dumps(manifest), **members}.items():
            archive.writestr(name, content)


def test_a_moved_or_pickled_model_gives_the_same_answers(model, saved, blobs):
    Path("elsewhere").mkdir()
    options = {"false_reject_rate": 0.1, "probabilities": True}
    expected = model.predict(blobs[0], **options)
    assert aezoo.load(saved.rename("elsewhere/other")).predict(blobs[0], **options).equals(expected)
    assert pickle.loads(pickle.dumps(model)).predict(blobs[0], **options).equals(expected)


def test_any_flipped_or_missing_byte_is_refused_by_name_or_harmless(model, saved, blobs):
    whole, expected = saved.read_bytes(), model.predict(blobs[0])
    registry, refused = aezoo.load(saved).registry, 0
    for place in np.random.default_rng(0).integers(0, len(whole), 60):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :],
        ):
            saved.write_bytes(damaged)
            try:
                fitted = modelfile.load(saved, registry.plugins)
            except aezoo.AezooError as error:
                refused += "m.aezoo is damaged" in str(error) or pytest.fail(str(error))
            else:
                assert aezoo.Model(fitted).predict(blobs[0]).equals(expected)
    assert refused > 100


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda m, _: m.update(format=4), "newer format 4"),
        (lambda m, _: m["stages"][0].update(recipe="gone", plugin="theirs"), 'plugin "theirs"'),
        (lambda m, _: m["stages"][0]["settings"].update(residual=3), "does not take"),
        (lambda m, _: m.update(classes=["a"]), "damaged"),
        (lambda m, _: m.update(classifier="other"), "damaged"),
        (lambda m, _: m.pop("preparation"), "damaged"),
        (lambda _, files: files.update({next(iter(files)): b"other"}), "checksum"),
        (lambda _, files: files.update({"../escaped": b""}), "outside its folder"),
        (lambda _, files: files.update({"weights/../../escaped": b""}), "outside its folder"),
        (
            lambda _, files: files.update({str(Path("escaped").absolute()): b""}),
            "outside its folder",
        ),
    ],
)
def test_an_unusable_file_is_refused_with_its_name_and_the_cause(saved, change, expected):
    rewrite(saved, change)
    with pytest.raises(aezoo.AezooError, match=rf"m\.aezoo.*{expected}"):
        aezoo.load(saved)
    assert not Path("escaped").exists()


def test_a_new_file_has_a_format_that_release_0_2_0_refuses(saved):
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("manifest.json"))["format"] == 3


def test_a_model_file_holds_no_path_of_the_machine_that_made_it(saved):
    assert tempfile.gettempdir().encode() not in saved.read_bytes()


def test_a_save_that_is_cut_short_leaves_the_earlier_file_whole(model, saved, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(saved)
    assert [path.read_bytes() for path in Path().iterdir()] == [before]
