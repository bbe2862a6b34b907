"""Each check fails on a plugin that is broken in its way, and says what to change."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import aezoo
from aezoo.testing import checks_of
from aezoo.training import Objective


def flat(x):
    return x.reshape(len(x), -1)


class Centres(nnx.Module):
    """The nearest class mean: sound, and quick to fit."""

    def __init__(self, centres):
        self.centres = nnx.Variable(centres)

    def gaps(self, x):
        rows, centres = flat(x), flat(self.centres[...])
        return jnp.stack([jnp.sum((rows - centre[None]) ** 2, axis=1) for centre in centres], 1)

    def class_scores(self, x):
        return -self.gaps(x)


@dataclass(frozen=True)
class Sound:
    model = Centres

    def build(self, spec, rngs):
        return self.model(jnp.zeros((spec.classes, *spec.input_shape)))

    def fit(self, data, ctx):
        return self.model(np.stack([data.x[data.y == k].mean(0) for k in range(ctx.spec.classes)]))


def variant(recipe=None, base=Sound, **methods):
    """`base`, with these methods in its model and those of `recipe` in the recipe."""
    model = type("Model", (base.model,), methods)
    return dataclass(frozen=True)(type("Recipe", (base,), {"model": model, **(recipe or {})}))


def failures(recipe):
    results = {check.name: check.result() for check in checks_of(recipe)}
    return {name: found.message for name, found in results.items() if found.status == "failed"}


def assert_fails_only(recipe, check, words):
    found = failures(recipe)
    assert list(found) == [check], found
    assert words in found[check]


def declining(when, reason="it needs something else."):
    def fit(self, data, ctx):
        if when(data, ctx):
            raise aezoo.Unsuitable(reason)
        return Sound.fit(self, data, ctx)

    return variant({"fit": fit})


def fitted_to(change):
    return variant({"fit": lambda self, data, ctx: Sound.fit(self, change(data), ctx)})


def using_unlabelled(use):
    """A recipe whose rows, where there are unlabelled ones, are what `use` makes of the two."""

    def fit(self, data, ctx):
        return Sound.fit(self, use(data, ctx.unlabelled) if ctx.unlabelled else data, ctx)

    return variant({"fit": fit, "uses_unlabelled": True})


def all_of_the_first_class(data, unlabelled):
    x = np.concatenate([data.x, 50 + unlabelled.x])
    return aezoo.Batch(x, np.append(data.y, np.zeros(len(unlabelled.x), int)), x)


def overwriting_unlabelled(data, unlabelled):
    unlabelled.x[:] = 0
    return data


def select(self, classes):
    return type(self)(self.centres[...][np.array(classes)])


def extend(self, other):
    return type(self)(jnp.concatenate([self.centres[...], other.centres[...]]))


def growing(**methods):
    refit = {"refit": lambda self, model, data, ctx: self.fit(data, ctx)}
    return variant(refit, **{"select": select, "extend": extend, **methods})


def drawn(self, x):
    return jnp.broadcast_to(self.centres[...][None], (len(x), *self.centres.shape))


def sample(self, n, *, key):
    return jax.random.normal(key, (n, *self.centres.shape[1:]))


def test_a_sound_model_passes_the_check_of_every_ability():
    recipe = growing(
        class_probabilities=lambda self, x: jax.nn.softmax(-self.gaps(x)),
        class_novelty=lambda self, x: jnp.log1p(self.gaps(x)),
        reconstruct_by_class=drawn,
        sample=sample,
    )
    assert [check.result().status for check in checks_of(recipe)] == ["passed"] * 13


@pytest.mark.parametrize(
    "when",
    [
        lambda data, ctx: data.x.ndim == 2,
        lambda data, ctx: data.x.shape[-1] != 1,
        lambda data, ctx: len(data.x) < 10 or not data.x.any(),
    ],
    ids=["flat rows", "all but grey pictures", "tiny or constant data"],
)
def test_declining_with_a_reason_is_accepted(when):
    assert {check.result().status for check in checks_of(declining(when))} == {"passed"}


def with_unsaved(attribute, value):
    """A model whose scores depend on something that `fit` keeps outside any variable."""

    def fit(self, data, ctx):
        model = Sound.fit(self, data, ctx)
        setattr(model, attribute, value)
        return model

    def class_scores(self, x):
        return -self.gaps(x) * jnp.asarray(getattr(self, attribute, 1.0)).sum()

    return variant({"fit": fit}, class_scores=class_scores)


def listing(self, centres):
    Centres.__init__(self, centres)
    self.sizes = [1, 2]


def trying_itself(self, data, ctx):
    model = Sound.fit(self, data, ctx)
    aezoo.apply(model.class_scores, data.x)
    return model


def in_place(data):
    data.x[...] *= 0.99
    return data


def moving_in_place(self, classes):
    chosen = select(self, classes)
    self.centres[...] += 1
    return chosen


def unseeded(data):
    return data._replace(x=data.x + np.random.default_rng().normal(0, 0.01, data.x.shape))


def by_spread(data):
    with np.errstate(all="ignore"):
        return data._replace(x=data.x * (data.x.std() / data.x.std()))


def needs_two(data):
    return data._replace(x=data.x * (1 if len(data.x) > 3 else np.nan))


BROKEN = {
    "scores of the wrong shape": (
        variant(class_scores=lambda self, x: -self.gaps(x).T),
        *("roles-and-shapes", "Return (n, spec.classes), here (32, 3)"),
    ),
    "one loss for the batch": (
        variant(loss=lambda self, batch, rngs: self.gaps(batch.x).mean()),
        *("roles-and-shapes", "`loss` gave shape ()"),
    ),
    "fit returns nothing": (
        variant({"fit": lambda self, data, ctx: None}),
        *("roles-and-shapes", "`fit` must return a Model"),
    ),
    "no role": (
        variant({"model": type("Net", (nnx.Module,), {}), "fit": lambda self, *_: 1 / 0}),
        *("roles-and-shapes", "Give it `encode`, `decode`, `class_scores` or"),
    ),
    "numpy in a method": (
        variant(class_scores=lambda self, x: -np.sqrt(self.gaps(x))),
        *("works-under-jit", "use jax.numpy"),
    ),
    "a branch on a value": (
        variant(class_scores=lambda self, x: -self.gaps(x if x.max() < 9 else x / 255)),
        *("works-under-jit", "test_checks.py, line"),
    ),
    "a list in the model": (variant(__init__=listing), "works-under-jit", "Model.sizes"),
    "a list in a model that is called in fit": (
        variant({"fit": trying_itself}, __init__=listing),
        *("works-under-jit", "Model.sizes"),
    ),
    "arithmetic on pictures that are bytes": (
        variant({"reads_in_batches": True}),
        *("flat-and-pictures", "'Pixels' object"),
    ),
    "rows changed in place": (fitted_to(in_place), "same-seed-same-model", "Work on a copy"),
    "no flattening": (
        variant(class_scores=lambda self, x: x @ flat(self.centres[...]).T),
        *("flat-and-pictures", "On pictures of shape (8, 12, 3)"),
    ),
    "pictures presumed": (
        fitted_to(lambda data: data._replace(x=data.x[:, :, :])),
        *("flat-and-pictures", "On flat rows"),
    ),
    "both declined": (
        declining(lambda data, ctx: True),
        *("flat-and-pictures", "declines every"),
    ),
    "declined without a reason": (
        declining(lambda data, ctx: data.x.ndim == 2, reason=""),
        *("flat-and-pictures", "with the reason"),
    ),
    "unseeded noise": (fitted_to(unseeded), "same-seed-same-model", "ctx.rngs"),
    "batch statistics": (
        variant(class_scores=lambda self, x: self.gaps(x).mean(0, keepdims=True) - self.gaps(x)),
        *("rows-are-independent", "among other rows"),
    ),
    "batch size": (
        variant(class_scores=lambda self, x: -self.gaps(x) / len(x)),
        *("rows-are-independent", "alone"),
    ),
    "division by the spread": (fitted_to(by_spread), "finite-on-constant-and-tiny-data", "all 0"),
    "division by a row's norm": (
        variant(class_scores=lambda self, x: -self.gaps(x) / jnp.abs(flat(x)).sum(1)[:, None]),
        *("finite-on-constant-and-tiny-data", "a row of zeros"),
    ),
    "several rows presumed": (
        fitted_to(needs_two),
        *("finite-on-constant-and-tiny-data", "one row a class"),
    ),
    "a number outside any variable": (with_unsaved("scale", 2.0), "save-and-load", "Model.scale"),
    "a tuple outside any variable": (
        with_unsaved("scales", (2.0, 3.0)),
        *("save-and-load", "`class_scores` changes"),
    ),
    "a variable that build lacks": (
        with_unsaved("extra", nnx.Variable(np.ones(2))),
        *("save-and-load", "at extra"),
    ),
    "the lowest score wins": (
        variant(class_scores=Centres.gaps),
        *("learns-something", "the right class for 0% of new rows"),
    ),
    "logits as probabilities": (
        variant(class_probabilities=Centres.class_scores),
        *("probabilities-are-in-range", "Keep it in [0, 1]"),
    ),
    "drawings in another order": (
        variant(reconstruct_by_class=lambda self, x: drawn(self, x)[:, ::-1]),
        *("each-class-reconstructs", "in the order of `class_scores`"),
    ),
    "novelty that levels off": (
        variant(class_novelty=lambda self, x: 1 - 1 / jnp.sqrt(1 + self.gaps(x))),
        *("novelty-grows-far-away", "does not keep growing"),
    ),
    "novelty with the wrong sign": (
        variant(class_novelty=Centres.class_scores),
        *("novelty-grows-far-away", "does not keep growing"),
    ),
    "no refit": (variant(select=select, extend=extend), "classes-can-change", "needs `refit`"),
    "scores normalised over classes": (
        growing(class_scores=lambda self, x: jax.nn.log_softmax(-self.gaps(x))),
        *("classes-can-change", "`select([2, 0])`"),
    ),
    "new classes first": (
        growing(extend=lambda self, other: extend(other, self)),
        *("classes-can-change", "`extend`"),
    ),
    "select changes its model": (
        growing(select=moving_in_place),
        *("classes-can-change", "Return a new one"),
    ),
    "labels asked of unlabelled rows": (
        using_unlabelled(lambda data, unlabelled: data.take(unlabelled.y > 0)),
        *("works-with-unlabelled-rows", "With unlabelled rows: On pictures"),
    ),
    "misled by unlabelled rows": (
        using_unlabelled(all_of_the_first_class),
        *("works-with-unlabelled-rows", "the right class for"),
    ),
    "unlabelled rows overwritten": (
        using_unlabelled(overwriting_unlabelled),
        *("works-with-unlabelled-rows", "Work on a copy"),
    ),
    "the key ignored": (
        variant(sample=lambda self, n, key: sample(self, n, key=jax.random.key(0))),
        *("samples-follow-the-key", "from `key`"),
    ),
    "flattened samples": (
        variant(sample=lambda self, n, key: flat(sample(self, n, key=key))),
        *("samples-follow-the-key", "here (5, 8, 12, 3)"),
    ),
}


@pytest.mark.parametrize(("recipe", "check", "words"), BROKEN.values(), ids=BROKEN)
def test_a_fault_fails_its_own_check_and_no_other(recipe, check, words):
    assert_fails_only(recipe, check, words)


class Blank(nnx.Module):
    def __init__(self, spec, rngs):
        self.shape = spec.target_shape
        self.axes = nnx.Param(jax.random.normal(rngs.params(), (spec.features, 8)))


@dataclass(frozen=True)
class Untrained:
    model = Blank

    def build(self, spec, rngs):
        return self.model(spec, rngs)

    def fit(self, data, ctx):
        return self.build(ctx.spec, ctx.rngs)


def project(self, x):
    return flat(x) @ self.axes[...]


def grey(self, z):
    return jnp.full((len(z), *self.shape), 0.4)


@pytest.mark.parametrize(
    ("methods", "words"),
    [
        ({"encode": project, "decode": grey}, "always giving the mean row"),
        ({"decode": grey}, "always giving the mean row"),
        ({"encode": lambda self, x: 0 * project(self, x)}, "the nearest code"),
        (
            {"encode": project, "loss": lambda self, batch, rngs: project(self, batch.x)[:, 0]},
            "still those that `build` draws",
        ),
    ],
    ids=["autoencoder", "lone decoder", "collapsed encoder", "untrained encoder"],
)
def test_every_role_must_learn(methods, words):
    assert_fails_only(variant(base=Untrained, **methods), "learns-something", words)


def test_a_sound_user_of_unlabelled_rows_passes():
    assert not failures(using_unlabelled(lambda data, unlabelled: data))


def test_a_fixed_encoder_need_only_keep_information():
    assert not failures(variant(base=Untrained, encode=project))


def test_a_recipe_that_needs_many_rows_to_learn_is_given_them():
    recipe = fitted_to(lambda data: data if len(data.x) > 1000 else data._replace(x=0 * data.x))
    assert not failures(recipe)


def message_of(name, recipe):
    return next(check for check in checks_of(recipe) if check.name == name).result().message


def skipping_gaps(self, x):
    return -jnp.nansum((flat(x)[:, None] - flat(self.centres[...])[None]) ** 2, axis=2)


MARGINALISING = {
    "class_scores": skipping_gaps,
    "for_gaps": lambda self, missing: self,
    "impute": lambda self, x: jnp.nan_to_num(x),
}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"class_scores": Centres.class_scores}, "not finite for rows with NaN"),
        ({"for_gaps": lambda self, _: type(self)(2 * self.centres[...])}, "rows without gaps"),
        ({"impute": lambda self, x: jnp.zeros_like(x)}, "change nothing else"),
        ({"impute": lambda self, x: x}, "fill every NaN"),
    ],
)
def test_a_marginaliser_must_touch_only_the_gaps(fault, words):
    assert words in message_of("gaps-are-marginalised", variant(**MARGINALISING | fault))


def test_a_part_of_a_loss_must_have_a_finite_value_for_each_row():
    def with_part(part):
        return variant(loss=lambda self, batch, rngs: {"gap": part(self.gaps(batch.x))})

    assert "gave shape () for 'gap'" in message_of("roles-and-shapes", with_part(jnp.mean))
    infinite = with_part(lambda gaps: gaps[:, 0] / 0)
    assert '"gap" of `loss` is not finite' in message_of("roles-and-shapes", infinite)


def test_an_objective_must_move_its_parameters():
    def __init__(self, spec, rngs):
        Blank.__init__(self, spec, rngs)
        self.idle = nnx.Param(jnp.zeros(()))

    def loss(self, batch, rngs):
        return dict.fromkeys(["main", "side"], project(self, batch.x)[:, 0] ** 2)

    recipe = variant(
        {
            "fit": lambda self, *given: aezoo.Training(epochs=1).train(
                Untrained.fit(self, *given), *given
            )
        },
        Untrained,
        __init__=__init__,
        encode=project,
        loss=loss,
        objectives=lambda self: [Objective("side", self.idle)],
    )
    assert "objective of side never moved" in message_of("objectives-are-trained", recipe)
