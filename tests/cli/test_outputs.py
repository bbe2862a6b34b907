"""No command replaces a file that matters, or writes one format under another's suffix."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import aezoo


@pytest.fixture(scope="module")
def template(tmp_path_factory, blobs):
    root = tmp_path_factory.mktemp("outputs")
    table = pd.DataFrame(blobs[0], columns=list("abcdef")).assign(label=blobs[1])
    for name in ("t.csv", "one/birds.csv", "two/train.csv", "two/test.csv", "deep/er/rows.csv"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(root / name, index=False)
    pixels = np.random.default_rng(0).integers(0, 255, (8, 4, 4), np.uint8)
    for number, picture in enumerate(pixels):
        folder = root / "pictures" / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    for part in ("train", "test"):
        shutil.copytree(root / "pictures", root / "parts" / part)
    (root / "listed").mkdir()
    shutil.copytree(root / "pictures/a", root / "listed/images")
    (root / "listed/labels.csv").write_text("file,label\n0.png,a\n2.png,b\n4.png,a\n6.png,b\n")
    aezoo.fit(table, "pca").save(root / "pca.aezoo")
    aezoo.fit(table, "residual-svd").save(root / "m.aezoo")
    aezoo.fit(root / "pictures", "residual-svd").save(root / "p.aezoo")
    for name in ("model.csv", "model.png", "model"):
        shutil.copy(root / "m.aezoo", root / name)
    for name in ("notes.aezoo", "locked.csv"):
        (root / name).write_text("mine")
    (root / "notes.py").write_text("import aezoo\n@aezoo.hookimpl\ndef aezoo_models(): return {}")
    shutil.copy(root / "m.aezoo", root / "locked.aezoo")
    for name in ("locked.csv", "locked.aezoo"):
        (root / name).chmod(0o444)
    registry = 'plugins = ["notes.py"]\n[datasets.birds]\nsource = "t.csv"\n'
    for name in ("registry.toml", "registry"):
        (root / name).write_text(registry)
    return root


@pytest.fixture(autouse=True)
def _files(template, _in_an_empty_folder):
    shutil.copytree(template, ".", dirs_exist_ok=True)
    Path("linked").mkdir()
    Path("linked/rows.csv").symlink_to("../t.csv")
    Path("link.csv").symlink_to("one/birds.csv")
    Path("link-to-code.csv").symlink_to("other.py")
    os.link("one/birds.csv", "hard.csv")
    os.link("notes.py", "plugin.csv")
    os.link("registry.toml", "registry.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("predict m.aezoo one -o one/birds.csv", "the input"),
        ("predict m.aezoo one -o link.csv", "the input"),
        ("predict m.aezoo one -o hard.csv", "the input"),
        ("predict m.aezoo linked -o t.csv", "the input"),
        ("predict m.aezoo deep -o deep/er/rows.csv", "the input"),
        ("predict m.aezoo two -o two/train.csv", "the input"),
        ("predict m.aezoo birds -o t.csv", "the input"),
        ("predict m.aezoo t.csv -o plugin.csv", "the input"),
        ("predict m.aezoo t.csv -o registry.csv", "the input"),
        ("predict m.aezoo t.csv --registry registry -o registry", "the input"),
        ("predict p.aezoo listed -o listed/labels.csv", "the input"),
        ("reconstruct m.aezoo birds -o t.csv", "the input"),
        ("reconstruct p.aezoo pictures -o pictures/a/0.png", "the input"),
        ("reconstruct p.aezoo listed/labels.csv -o listed/images/0.png", "the input"),
        ("explain m.aezoo one -o one/birds.csv", "the input"),
        ("explain p.aezoo parts -o parts/train/b/1.png", "the input"),
        ("embed pca.aezoo two -o two/test.csv", "the input"),
        ("predict m.aezoo t.csv -o model", "is a model"),
        ("reconstruct m.aezoo t.csv -o model.csv", "is a model"),
        ("embed pca.aezoo t.csv -o model.png", "is a model"),
        ("fit t.csv -o notes.aezoo", "not a model"),
        ("add-class m.aezoo t.csv --name new -o registry", "not a model"),
        ("predict m.aezoo t.csv -o locked.csv", "read-only"),
        ("drop-class m.aezoo 0 -o locked.aezoo", "read-only"),
        ("fit t.csv -o new.csv", "ends in .aezoo"),
        ("drop-class m.aezoo 0 -o new.PNG", "ends in .aezoo"),
        ("predict m.aezoo t.csv -o new.toml", "ends in .csv"),
        ("predict m.aezoo t.csv -o new.csv.gz", "ends in .csv"),
        ("predict m.aezoo t.csv -o link-to-code.csv", "ends in .csv"),
        ("embed pca.aezoo t.csv -o new.jpg", "ends in .csv"),
        ("explain m.aezoo t.csv -o new.py", "ends in .png"),
        ("predict m.aezoo t.csv -o one", "is a folder"),
    ],
)
def test_a_harmful_output_is_refused_and_every_file_stays(cli, command, reason):
    before = contents()
    said = cli(*command.split(), status=2).err
    assert reason in said
    assert said.count("\n") == 1
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "predict m.aezoo t.csv -o out",
        "predict m.aezoo t.csv -o /dev/null",
        "predict m.aezoo two -o two/out.csv",
        "reconstruct m.aezoo two -o two/redrawn.csv",
        "predict p.aezoo pictures -o pictures/out.csv",
        "predict p.aezoo listed -o listed/out.csv",
        "reconstruct p.aezoo parts -o parts/sheet.png",
        "drop-class m.aezoo 0 -o model.v2",
        "drop-class m.aezoo 0 -o model.csv",
    ],
)
def test_a_command_may_replace_its_own_output(cli, command):
    cli(*command.split())
    first = Path(command.split()[-1]).read_bytes()
    cli(*command.split())
    assert "drop" in command or Path(command.split()[-1]).read_bytes() == first


@pytest.mark.parametrize("name", ["t.csv", "new.png", "notes.aezoo", "locked.aezoo"])
def test_a_model_saved_from_python_replaces_only_a_writable_model(name):
    before = contents()
    with pytest.raises(aezoo.AezooError, match=name):
        aezoo.load("m.aezoo").save(name)
    assert contents() == before


@pytest.mark.parametrize("name", ["t.csv", "model.csv", "locked.csv"])
def test_an_explanation_saved_from_python_spares_its_data_models_and_read_only_files(name):
    before = contents()
    with pytest.raises(aezoo.AezooError, match=name):
        aezoo.load("m.aezoo").explain("birds").save(name)
    assert contents() == before
