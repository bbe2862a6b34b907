"""Near copies of a picture are held out together, and pictures that merely look alike are not."""

import io
import logging
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import aezoo
from aezoo.data import read_dataset
from aezoo.kinds.pictures import near_copies
from aezoo.records import Store
from aezoo.table_options import TableOptions


def scenes(count, side=48, seed=0):
    """Smooth random pictures that have nothing in common."""
    noise = np.random.default_rng(seed).normal(size=(count, side, side))
    smooth = gaussian_filter(noise, (0, side / 16, side / 16))
    return as_bytes(128 + 35 * smooth / smooth.std())


def as_bytes(values):
    return values.clip(0, 255).astype(np.uint8)


def relit(pictures, rng):
    gain, offset = rng.uniform(0.7, 1.2, (2, *pictures.shape[:-2], 1, 1))
    return as_bytes(gain * pictures + 40 * (offset - 1) + rng.normal(0, 5, pictures.shape))


def compressed(picture, rng):
    saved = io.BytesIO()
    Image.fromarray(picture).save(saved, "JPEG", quality=int(rng.integers(20, 80)))
    return np.asarray(Image.open(saved))


def shifted(picture, rng):
    down, across = rng.integers(0, 5, 2)
    return np.pad(picture, 2)[down : down + len(picture), across : across + len(picture)]


CHANGES = {
    "light and noise": relit,
    "compression": compressed,
    "size": lambda x, rng: np.asarray(Image.fromarray(x).resize(tuple(rng.integers(30, 150, 2)))),
    "flips and turns": lambda x, rng: np.rot90(x[:: rng.choice([1, -1])], rng.integers(4)),
    "shifts": lambda x, rng: relit(shifted(x, rng), rng),
}


def save(folder, pictures, names=None):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(Path(folder, names[number] if names else f"{number}.png"))
    return folder


def assert_groups(samples, expected):
    assert samples.groups is not None
    np.testing.assert_array_equal(*(g[:, None] == g for g in (samples.groups, np.array(expected))))


@pytest.fixture(scope="module")
def copied():
    """40 scenes three times over, in no order: pictures, labels that owe them nothing, origins."""
    rng = np.random.default_rng(0)
    origins = rng.permutation(np.arange(40).repeat(3))
    return relit(scenes(40, 16)[origins], rng), origins % 2, origins


@pytest.mark.parametrize("change", CHANGES)
def test_files_are_grouped_by_what_they_show(change):
    rng, origins = np.random.default_rng(0), np.arange(20).repeat(3)
    dataset = read_dataset(save("in", [CHANGES[change](x, rng) for x in scenes(20)[origins]]))
    assert_groups(dataset.train, origins)
    assert "near copies" in dataset.notes[0]


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x[:, None].repeat(3, 1) / 255])
def test_arrays_are_grouped_in_any_layout_and_units(copied, form):
    dataset = read_dataset(form(copied[0]))
    assert_groups(dataset.train, copied[2])
    assert dataset.notes[0].startswith("120 pictures are near copies of 40 originals.")


def test_a_rare_class_that_was_made_up_with_copies_is_grouped():
    origins = np.r_[np.arange(600), np.arange(600, 605).repeat(8)]
    x = relit(scenes(605, 16)[origins], np.random.default_rng(0))
    assert_groups(read_dataset((x, origins >= 600)).train, origins)


def test_roboflows_names_join_versions_that_are_too_different_to_match():
    names = [f"{n // 2}_jpg.rf.{n:032x}.png" for n in range(12)]
    for seed, folder in enumerate(["in/a", "in/b"]):
        save(folder, scenes(12, seed=seed), names)
    assert_groups(read_dataset("in").train, np.arange(24) // 2)


def test_copies_join_the_subjects_that_a_table_names():
    origins = np.r_[np.arange(39), 0]
    save("in", relit(scenes(39)[origins], np.random.default_rng(0)))
    rows = "".join(f"{n}.png,p{n // 2},{n % 2}\n" for n in range(40))
    Path("in/labels.csv").write_text("file,patient,label\n" + rows)
    train = read_dataset("in", TableOptions.of(group_column="patient")).train
    assert_groups(train, np.arange(40) // 2 % 19)


def aligned_parts():
    return as_bytes(scenes(1) + (scenes(60, seed=1) - 128.0) / 20)


def bars():
    rng = np.random.default_rng(0)
    rows = abs(np.arange(24)[:, None] - rng.uniform(4, 20, (40, 1, 1))) < 2
    return as_bytes(rng.normal(60, 5, (40, 24, 24)) + 120 * rows)


def classes_of_one_pattern_each():
    labels = np.arange(8).repeat(10)
    return relit(scenes(8)[labels], np.random.default_rng(0)), labels


HONEST = {
    "digits": lambda: "builtin:digits",
    "aligned parts": aligned_parts,
    "plain shapes": bars,
    "classes of one pattern each": classes_of_one_pattern_each,
    "exact copies": lambda: scenes(20).repeat(2, axis=0),
    "blank pictures": lambda: np.zeros((20, 8, 8)),
}


@pytest.mark.parametrize("kind", HONEST)
def test_pictures_that_merely_look_alike_get_no_groups_and_so_keep_their_digest(kind):
    dataset = read_dataset(HONEST[kind]())
    assert dataset.train.groups is None
    assert not dataset.notes


def test_copies_are_found_among_aligned_parts():
    origins = np.arange(60).repeat(2)
    x = aligned_parts()[origins] * np.tile([1, 0.8], 60)[:, None, None]
    assert_groups(read_dataset(x.round()).train, origins)


def test_clean_pictures_take_no_more_comparisons_when_there_are_more(monkeypatch):
    compared, distances = [], near_copies.tangent_distances

    def counting(own, others):
        compared[-1] += others.shape[0] * others.shape[1]
        return distances(own, others)

    monkeypatch.setattr(near_copies, "tangent_distances", counting)
    for count in 600, 6000:
        compared.append(0)
        read_dataset(scenes(count, 16))
    assert compared[0] == compared[1] > 0


@pytest.mark.parametrize("renamed", [False, True])
def test_fit_scores_labels_that_owe_nothing_to_copied_pictures_near_chance(cli, cases, renamed):
    shutil.copytree(cases / "augmented_copies/leaves", "leaves")
    for number, path in enumerate(sorted(Path("leaves").glob("*/*")) if renamed else ()):
        path.rename(path.with_name(f"{number * 37 % 90}.jpg"))
    said = cli("fit", "leaves", "-o", "m.aezoo")
    assert "90 pictures are near copies of 30 originals" in said.out + said.err
    assert float(re.search(r"held-out accuracy ([\d.]+)", said.out + said.err)[1]) <= 0.75


@pytest.mark.parametrize("options", [(), ("--folds", "3"), ("--tune", "2")])
def test_run_holds_copies_out_together(cli, copied, options):
    np.savez("in.npz", x=copied[0], y=copied[1])
    cli("run", "residual-svd", "--data", "in.npz", "--repeats", "1", *options)
    records = Store(Path("aezoo-runs")).records()
    assert np.mean([record.metrics["accuracy"].value for record in records]) <= 0.75


def test_an_odd_picture_is_not_hidden_by_its_near_copies():
    rng = np.random.default_rng(0)
    usual = as_bytes(scenes(1, 16) + (scenes(100, 16, seed=1) - 128.0) / 3)
    odd = relit(scenes(1, 16, seed=2).repeat(12, axis=0), rng)
    scores = aezoo.outliers(np.concatenate([odd, usual]))["anomaly_score"]
    assert scores[:12].min() > scores[12:].max()


def test_a_class_that_is_added_from_copies_accepts_new_pictures_of_it(caplog):
    def of_class(seed, count, start):
        return as_bytes(scenes(1, 16, seed) + (scenes(count, 16, start) - 128.0) / 2)

    x = np.concatenate([of_class(1, 40, 11), of_class(2, 40, 12)])
    model = aezoo.fit((x, np.repeat(["a", "b"], 40)), "residual-svd")
    copies = of_class(3, 25, 13).repeat(4, axis=0) + np.random.default_rng(0).normal(
        0, 1, (100, 16, 16)
    )
    with caplog.at_level(logging.INFO, "aezoo"):
        model = model.add_class(as_bytes(copies), name="c")
    assert "near copies of 25 originals" in caplog.text
    assert model.predict(of_class(3, 100, 14), false_reject_rate=0.05)["rejected"].mean() < 0.25
