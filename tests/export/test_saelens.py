"""SAELens's folders, both ways. tools/release/check_saelens.py tries them on SAELens itself."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import aezoo

FEATURES, WIDTH = 6, 10
ROWS = np.random.default_rng(0).normal(20, [3, 3, 3, 9, 9, 9], (64, FEATURES)).astype(np.float32)


def as_saelens_does(folder, x):
    """The codes and the reconstructions."""
    config = json.loads(Path(folder, "cfg.json").read_bytes())
    arrays = load_file(Path(folder, "sae_weights.safetensors"))
    own = {name: array.astype(float) for name, array in arrays.items()}
    drive = (x - own["b_dec"] * config["apply_b_dec_to_input"]) @ own["W_enc"] + own["b_enc"]
    rescaled = config.get("rescale_acts_by_decoder_norm")
    norms = np.linalg.norm(own["W_dec"], axis=1) if rescaled else 1
    drive = np.maximum(drive * norms, 0)
    if k := config.get("k") or config.get("activation_fn_kwargs", {}).get("k"):
        drive[drive < np.sort(drive)[:, [-k]]] = 0
    codes = drive * (drive > own.get("threshold", np.exp(own.get("log_threshold", -np.inf))))
    return codes, codes / norms @ own["W_dec"] + own["b_dec"]


def assert_same_answers(model, folder):
    codes, output = as_saelens_does(folder, ROWS)
    assert 0 < np.count_nonzero(codes) < codes.size
    np.testing.assert_allclose(model.encode(ROWS).toarray(), codes, atol=1e-4 * codes.std())
    np.testing.assert_allclose(model.reconstruct(ROWS), output, atol=1e-4 * output.std())


def write_folder(config=(), arrays=(), dtype=np.float32):
    rng, folder = np.random.default_rng(1), Path("theirs")
    shapes = {"W_enc": (FEATURES, WIDTH), "b_enc": WIDTH, "W_dec": (WIDTH, FEATURES)}
    found = {name: rng.normal(size=shape) for name, shape in (shapes | {"b_dec": FEATURES}).items()}
    usual = {"d_in": FEATURES, "d_sae": WIDTH, "apply_b_dec_to_input": True}
    folder.mkdir()
    (folder / "cfg.json").write_text(json.dumps(usual | dict(config)), encoding="utf-8")
    found = {name: np.asarray(array, dtype) for name, array in (found | dict(arrays)).items()}
    save_file(found, folder / "sae_weights.safetensors")
    return folder


def read(folder, rows=ROWS, **options):
    return aezoo.fit(rows, "saelens", settings={"saelens.weights": folder}, **options)


@pytest.mark.parametrize(
    ("family", "scaling"), [("topk-ae", "shared"), ("jumprelu-ae", "shared"), ("topk-ae", "none")]
)
def test_an_export_answers_in_the_rows_own_units(family, scaling, cli):
    settings = {f"{family}.width": WIDTH, f"{family}.active": 2, f"{family}.epochs": 20}
    model = aezoo.fit(ROWS, family, settings=settings, scaling=scaling)
    model.save("model.aezoo")
    cli("export", "model.aezoo", "--format", "saelens", "-o", "ours")
    assert_same_answers(model, "ours")


@pytest.mark.parametrize(
    ("config", "arrays"),
    [
        ({"architecture": "standard", "apply_b_dec_to_input": False}, {}),
        ({"architecture": "topk", "k": 3, "rescale_acts_by_decoder_norm": True}, {}),
        ({"architecture": "jumprelu"}, {"threshold": np.linspace(0, 40, WIDTH)}),
        ({"architecture": "jumprelu"}, {"log_threshold": np.linspace(1, 4, WIDTH)}),
        ({"activation_fn_str": "topk", "activation_fn_kwargs": {"k": 3}}, {"scaling_factor": [1]}),
    ],
)
def test_a_folder_from_elsewhere_answers_as_it_does_there(config, arrays):
    folder = write_folder(config, arrays)
    assert_same_answers(read(folder), folder)


def test_a_read_folder_outlives_its_files_and_can_be_written_again():
    folder = write_folder({"architecture": "topk", "k": 3}, dtype=jnp.bfloat16)
    read(folder).save("model.aezoo")
    shutil.move(folder, "moved")
    model = aezoo.load("model.aezoo")
    model.export("again", format="saelens")
    assert_same_answers(model, "moved")
    assert_same_answers(model, "again")


def test_a_folder_stands_on_the_board_with_its_own_figures():
    folder = write_folder({"architecture": "topk", "k": 3})
    np.savez("rows.npz", x_train=ROWS[:40], x_test=ROWS[40:])
    board = aezoo.run("saelens", data="rows.npz", settings={"saelens.weights": folder})
    codes, output = as_saelens_does(folder, ROWS[40:])
    assert board["l0"].item() == pytest.approx(np.count_nonzero(codes) / 24)
    unexplained = np.mean((output - ROWS[40:]) ** 2) / ROWS[40:].var(axis=0).mean()
    assert board["explained_variance"].item() == pytest.approx(1 - unexplained, rel=1e-3)


@pytest.mark.parametrize(
    ("config", "arrays", "said"),
    [
        ({"architecture": "gated"}, {}, 'lacks the architecture "gated"'),
        ({"normalize_activations": "layer_norm"}, {}, 'normalize_activations "layer_norm"'),
        ({"architecture": "topk"}, {}, "whole number as k"),
        ({"architecture": "jumprelu"}, {}, "lacks the threshold"),
        ({"d_in": 7}, {}, "rows of 7 numbers, and these have 6"),
        ({"d_sae": 11}, {}, r"W_enc of shape \(6, 11\)"),
        ({}, {"b_dec": np.full(FEATURES, np.nan)}, "b_dec holds NaN"),
        ({}, {"scaling_factor": [2]}, "the array 'scaling_factor'"),
    ],
)
def test_a_folder_that_would_answer_otherwise_is_refused_by_name(config, arrays, said):
    with pytest.raises(aezoo.AezooError, match=f"theirs.*{said}"):
        read(write_folder(config, arrays))


@pytest.mark.parametrize("name", ["cfg.json", "sae_weights.safetensors"])
def test_a_file_that_is_cut_short_or_missing_is_named(name):
    path = write_folder() / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(aezoo.AezooError, match=name):
        read(path.parent)
    path.unlink()
    with pytest.raises(aezoo.AezooError, match="theirs is not a folder with"):
        read(path.parent)


def test_rows_that_are_not_plain_numbers_are_refused():
    table = pd.DataFrame(ROWS[:, :4], columns=list("abcd")).assign(colour=["red", "blue"] * 32)
    with pytest.raises(aezoo.AezooError, match="rows of numbers alone"):
        read(write_folder(), table.assign(label="a"))


def test_an_export_needs_a_dictionary_and_overwrites_nothing():
    with pytest.raises(aezoo.AezooError, match="pca does not have one"):
        aezoo.fit(ROWS, "pca", settings={"pca.components": 2}).export("new", format="saelens")
    folder = write_folder()
    before = [path.read_bytes() for path in sorted(folder.iterdir())]
    with pytest.raises(aezoo.AezooError, match="theirs is there already"):
        read(folder).export(folder, format="saelens")
    assert [path.read_bytes() for path in sorted(folder.iterdir())] == before
    assert not Path("new").exists()
