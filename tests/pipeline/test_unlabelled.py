from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo.data import read_dataset
from aezoo.data.preparation import groups_of
from aezoo.data.rows import Rows
from aezoo.lazy_rows import Pixels
from aezoo.pipeline import StageCache, fit_combination
from aezoo.registry import Combination

ROWS = 300
SEEN = []
"""For each fit: its kind, the numbers of its rows, and those of its unlabelled rows."""


def numbers(rows):
    """Each picture's number is written in its first two pixels."""
    if rows is None:
        return None
    pixels = np.rint(np.asarray(rows.x).reshape(len(rows.x), -1) * 255).astype(int)
    return set((pixels[:, 0] * 256 + pixels[:, 1]).tolist())


class Echo(nnx.Module):
    def __init__(self):
        self.gain = nnx.Param(jnp.ones(()))

    def encode(self, x):
        return x.reshape(len(x), -1) * self.gain[...]


class Rebuilder(Echo):
    def decode(self, z):
        return z.reshape(-1, 2, 2, 1)

    def loss(self, batch, rngs):
        return jnp.sum((self.decode(self.encode(batch.x)) - batch.target) ** 2, axis=(1, 2, 3))


class Brightness(nnx.Module):
    """Scores two classes by the third pixel, and novelty by the fourth."""

    def __init__(self):
        self.gain = nnx.Param(jnp.ones(()))

    def class_scores(self, x):
        bright = x.reshape(len(x), -1)[:, 2] * self.gain[...]
        return jnp.stack([1 - bright, bright], axis=1)

    def class_novelty(self, x):
        return jnp.tile(x.reshape(len(x), -1)[:, 3:], (1, 2))


class GrowingBrightness(Brightness):
    def select(self, classes):
        return self

    def extend(self, other):
        return self


@dataclass(frozen=True)
class Spy:
    kind: str
    model: Any
    uses_unlabelled: bool | None = None
    inner: Any = None
    picks_rows: bool = False
    by_class: bool = False
    reads_in_batches: ClassVar = True

    def build(self, spec, rngs):
        return self.model()

    def fit(self, data, ctx):
        SEEN.append((self.kind, numbers(data), numbers(ctx.unlabelled)))
        if self.inner:
            fit = ctx.fit_by_class if self.by_class else ctx.fit
            fit(self.inner, data.take(slice(4)) if self.picks_rows else data)
        return self.model()

    def refit(self, model, data, ctx):
        SEEN.append(("refit", numbers(data), numbers(ctx.unlabelled)))
        return model


ENCODER, PLAIN = Spy("encoder", Echo), Spy("classifier", Brightness)
ASKING = replace(PLAIN, uses_unlabelled=True)
EVERY, LABELLED = set(range(ROWS)), set(range(40))


def samples(labelled=LABELLED, subjects=None):
    rows = np.arange(ROWS)
    noise = np.random.default_rng(0).integers(256, size=ROWS)
    x = np.stack([rows // 256, rows % 256, rows % 2 * 255, noise], axis=1).astype(np.uint8)
    y = [row % 2 if row in labelled else None for row in range(ROWS)]
    return replace(
        read_dataset((x.reshape(-1, 2, 2), y), keep_unlabelled=True).train, groups=subjects
    )


def fit(
    *, encoder=None, decoder=None, classifier=None, data=None, cache=None, calibrate=False, **more
):
    SEEN.clear()
    slots = {"encoder": encoder, "decoder": decoder, "classifier": classifier}
    recipes = {name: recipe for name, recipe in slots.items() if recipe}
    combination = Combination(
        name="c",
        recipes=recipes,
        encoders=("encoder",) if encoder else (),
        decoder=decoder and "decoder",
        classifier=classifier and "classifier",
        **more,
    )
    train = Rows.of(data or samples())
    return fit_combination(combination, train, 0, cache, calibrate=calibrate)


def test_the_preparation_is_learned_from_all_rows_and_the_unlabelled_are_set_apart():
    x = np.array([[0.0], [1.0], [np.nan], [11.0]])
    train = Rows.of(read_dataset((x, ["a", "b", "", ""]), keep_unlabelled=True).train)
    assert train.preparation == Rows.of(read_dataset(x).train).preparation
    assert (train.classes, train.data.y.tolist(), train.known.gaps) == (("a", "b"), [0, 1], None)
    assert (len(train.unlabelled.x), train.unlabelled.y) == (2, None)


def test_unlabelled_pictures_stay_bytes():
    assert isinstance(Rows.of(samples()).unlabelled.x, Pixels)


@pytest.mark.parametrize("shape", [(-1, 4), (-1, 2, 2)])
def test_groups_are_the_copies_among_all_rows_with_or_without_labels(shape):
    x = np.random.default_rng(0).random((20, 4)).repeat(2, axis=0).reshape(shape)
    train = read_dataset((x, ["a", "", "b", ""] * 10), keep_unlabelled=True).train
    assert groups_of(train).tolist() == np.arange(20).repeat(2).tolist()


def test_label_free_stages_get_every_row_and_a_classifier_only_the_labelled():
    fit(encoder=ENCODER, decoder=Spy("decoder", Rebuilder), classifier=PLAIN)
    assert SEEN == [
        ("encoder", EVERY, None),
        ("decoder", EVERY, None),
        ("classifier", LABELLED, None),
    ]


def test_a_recipe_that_asks_gets_the_codes_of_the_unlabelled_rows():
    fit(encoder=ENCODER, classifier=ASKING)
    assert SEEN[-1] == ("classifier", LABELLED, EVERY - LABELLED)


def test_a_recipe_that_asks_gets_none_where_every_row_has_a_label():
    fit(classifier=ASKING, data=samples(EVERY))
    assert SEEN == [("classifier", EVERY, None)]


def test_an_inner_label_free_fit_gets_every_row_unless_its_rows_were_picked():
    fit(classifier=replace(PLAIN, inner=ENCODER))
    assert SEEN[-1] == ("encoder", EVERY, None)
    fit(classifier=replace(PLAIN, inner=ENCODER, picks_rows=True))
    assert SEEN[-1] == ("encoder", {0, 1, 2, 3}, None)


def test_a_class_s_own_model_gets_no_unlabelled_rows():
    fit(classifier=replace(ASKING, inner=ENCODER, by_class=True))
    assert set.union(*(rows for _, rows, _ in SEEN[1:])) == LABELLED


def test_a_label_free_stage_is_fitted_once_whichever_labels_are_hidden():
    cache = StageCache()
    fit(encoder=ENCODER, classifier=PLAIN, data=samples(EVERY), cache=cache)
    for labelled in (LABELLED, set(range(100, 120))):
        fit(encoder=ENCODER, classifier=PLAIN, data=samples(labelled), cache=cache)
        assert [("classifier", labelled, None)] == SEEN


@pytest.mark.parametrize(
    ("recipe", "fits"),
    [(ASKING, 1), (PLAIN, 0), (Spy("bank", GrowingBrightness, inner=ENCODER, by_class=True), 0)],
)
def test_other_unlabelled_rows_refit_only_the_stages_that_use_them(recipe, fits):
    cache = StageCache()
    fit(classifier=recipe, cache=cache)
    fit(classifier=recipe, data=samples().take(np.arange(200)), cache=cache)
    assert len(SEEN) == fits


@pytest.mark.parametrize("held_for", ["validation", "calibration"])
def test_unlabelled_rows_of_a_held_out_subject_reach_no_stage(held_for):
    subjects = np.arange(ROWS) % 50
    fit(encoder=ENCODER, classifier=ASKING, data=samples(subjects=subjects), **{held_for: 0.25})
    (_, encoded, _), (_, labelled, unlabelled) = SEEN
    held = LABELLED - labelled
    assert len(held) == 10
    assert encoded == labelled | unlabelled == {row for row in EVERY if row % 50 not in held}


def test_fine_tuning_by_a_label_free_loss_trains_on_the_unlabelled_rows_too():
    @dataclass(frozen=True)
    class Supervised(Spy):
        uses_labels: ClassVar = True

    stages = {"encoder": Supervised("encoder", Echo), "decoder": Spy("decoder", Rebuilder)}
    few, others = (
        fit(**stages, data=samples(labelled), fine_tune=aezoo.Training(epochs=1))
        for labelled in (LABELLED, set(range(100, 120)))
    )
    assert list(few.durations)[-1] == list(others.durations)[-1]  # which is the stage's key


def test_a_model_of_mostly_unlabelled_rows_sets_thresholds_on_some_that_it_never_saw():
    fitted = fit(classifier=replace(ASKING, model=GrowingBrightness), calibrate=True)
    _, labelled, unlabelled = SEEN[0]
    spare = sorted(EVERY - labelled - unlabelled)
    assert (labelled, len(spare)) == (LABELLED, 52)
    assert fitted.calibration.labels.tolist() == [row % 2 for row in spare]
    np.testing.assert_allclose(
        fitted.calibration.novelty, samples().values[spare, 1, 1] / 255, 1e-6
    )


def test_a_cross_fitted_row_s_subject_is_kept_from_the_fit_that_scores_it():
    data = samples(subjects=np.arange(ROWS) % 150)
    fitted = fit(classifier=replace(ASKING, model=GrowingBrightness), data=data, calibrate=True)
    assert sorted(fitted.held_out.rows) == sorted(LABELLED)
    assert len(SEEN) == 6
    for _, labelled, unlabelled in SEEN[1:]:
        assert {row % 150 for row in unlabelled} & LABELLED == labelled < LABELLED


def test_a_refit_gets_no_unlabelled_rows():
    data = samples(set(range(200)))
    fit(classifier=replace(ASKING, model=GrowingBrightness), data=data, calibrate=True)
    assert {unlabelled for kind, _, unlabelled in SEEN if kind == "refit"} == {None}
