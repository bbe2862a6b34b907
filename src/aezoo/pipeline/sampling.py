"""Drawing new samples from a fitted combination, in prepared units.

A first stage that is a `Sampler` draws them itself. Any other decoder is given codes from a
`CodeMixture`, except a dictionary, whose codes are far from Gaussian. A bank does one or the
other for each class.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from aezoo.data import limits
from aezoo.data.rows import Rows
from aezoo.data.samples import listed
from aezoo.errors import AezooError, Diverged, Unsuitable, suggestion
from aezoo.lazy_rows import stored
from aezoo.pipeline.chain import Chain
from aezoo.pipeline.code_mixture import LEAST_ROWS, CodeMixture
from aezoo.pipeline.fitting import Fitted
from aezoo.progress import log
from aezoo.protocols import AutoencoderBank, Batch, Sampler
from aezoo.splits import row_identities, stratified_subset, taken, without_repeats
from aezoo.training.devices import standard_settings
from aezoo.training.inference import apply, batched, graph_of
from aezoo.xla import compiler_options

ALL_ROWS = ""
"""The name of a decoder's mixture. A bank's go by their classes' names, which are never empty."""

SAMPLER_BATCH = 256
"""A `Sampler` is asked for this many at a time. JAX compiles anew for a last, shorter batch."""

_MEMBER_BATCH = 64
_LEAST_FITTED_ROWS, _MOST_FITTED_ROWS = 200, 10_000
_MOST_FITTED_VALUES, _MOST_STORED_VALUES = 2**24, 2**20
_BANKS = "`aezoo fit --combination residual-svd` (or residual-ae, or residual-vae)"

_Draw = Callable[[int, np.random.Generator], np.ndarray]


def with_code_mixtures(fitted: Fitted, train: Rows) -> Fitted:
    """`fitted`, with the mixtures that it needs to draw samples, if it needs any."""
    chain = fitted.chain
    if _bank(chain):
        empty = replace(fitted, code_mixtures={})
        return with_added_mixtures(empty, train.data, train.known.subjects, fitted.classes)
    # A detector was not fitted on unlabelled rows, which may be anomalies.
    rows = train.known if chain.head and chain.detects else train.without_labels()
    if _sampler(chain):
        return replace(fitted, undrawn=(ALL_ROWS,) if _are_too_few(rows.data) else ())
    if not chain.decoder or chain.is_sparse:
        return fitted
    mixture = _fit_mixture(fitted, rows.data, rows.subjects, chain.encode, chain.decode, shares=1)
    return replace(fitted, code_mixtures={ALL_ROWS: mixture} if mixture else {})


def with_added_mixtures(
    fitted: Fitted, data: Batch, subjects: np.ndarray | None, classes: Sequence[str]
) -> Fitted:
    """A bank that has mixtures, with those of `classes` too. `data`'s labels count along them."""
    if fitted.code_mixtures is None or not _bank(fitted.chain):
        return fitted
    mixtures, undrawn = dict(fitted.code_mixtures), list(fitted.undrawn)
    labels = np.zeros(len(data.x), int) if data.y is None else data.y
    for label, name in enumerate(classes):
        member, own = decoder_of(fitted, name), data.take(labels == label)
        if not isinstance(member, Sampler):
            coders = partial(apply, member.encode), partial(apply, member.decode)
            theirs = taken(subjects, labels == label)
            if mixture := _fit_mixture(fitted, own, theirs, *coders, shares=len(fitted.classes)):
                mixtures[name] = mixture
        elif _are_too_few(own):
            undrawn.append(name)
    return replace(fitted, code_mixtures=mixtures, undrawn=tuple(undrawn))


def _are_too_few(data: Batch) -> bool:
    return len(np.unique(row_identities(stored(data.x))[0])) < LEAST_ROWS


def _fit_mixture(
    fitted: Fitted,
    data: Batch,
    subjects: np.ndarray | None,
    encode: Callable,
    decode: Callable,
    shares: int,
) -> CodeMixture | None:
    """Within one of this many shares of the budget of rows and of stored values."""
    most = min(_MOST_FITTED_ROWS, _MOST_FITTED_VALUES // math.prod(fitted.preparation.shape))
    size = max(most // shares, _LEAST_FITTED_ROWS)
    rows = stratified_subset(data.y, len(data.x), size, fitted.seed)
    x = np.asarray(data.x[rows])
    if subjects is not None:  # or the draws would crowd round a row that one subject repeats
        x = x[without_repeats(x, subjects[rows])]
    codes, residuals = encode(x), np.zeros((len(x), 0), np.float32)
    # As from `vae`, a picture is its pixels' means, and a table's row has noise added.
    if not fitted.preparation.bounded:
        residuals = x - decode(codes)
    if not (np.isfinite(codes).all() and np.isfinite(residuals).all()):
        raise Diverged(f"{fitted.combination} diverged: its output is not finite.")
    rng = np.random.default_rng((fitted.seed, 4))
    return CodeMixture.fit(x, codes, residuals, _MOST_STORED_VALUES // shares, rng)


def decoder_of(fitted: Fitted, name: str) -> Any:
    """The model that decodes the draws from the mixture of this name."""
    if name == ALL_ROWS:
        return fitted.chain.stages[str(fitted.chain.decoder)].model
    return _bank(fitted.chain).class_autoencoder(fitted.classes.index(name))


def can_sample(fitted: Fitted) -> bool:
    try:
        return not fitted.undrawn if _sampler(fitted.chain) else bool(_sources(fitted))
    except Unsuitable:
        return False


def generated(
    fitted: Fitted, count: int, seed: int, class_name: str | None = None
) -> Iterator[np.ndarray]:
    """`count` new samples in a random order, a batch at a time.

    `Unsuitable` says at once why there can be none.
    """
    if class_name is not None:
        sources = _only_class(fitted, class_name)
    elif sampler := _sampler(fitted.chain):
        if fitted.undrawn:
            raise Unsuitable(_too_few(fitted, ()))
        starts = range(0, count, SAMPLER_BATCH)
        return (_own_samples(sampler, min(SAMPLER_BATCH, count - i), seed, i) for i in starts)
    else:
        sources = _sources(fitted)
        if ALL_ROWS not in sources and (few := [c for c in fitted.classes if c not in sources]):
            log.warning("%s So it draws from the other classes alone.", _too_few(fitted, few))
    sizes = dict(zip(fitted.classes, fitted.class_counts, strict=False))
    shares = np.array([sizes.get(name, 1) for name in sources])
    rng, shape = np.random.default_rng(seed), fitted.preparation.shape

    def batch(n: int) -> np.ndarray:
        x = np.empty((n, *shape), np.float32)
        chosen = rng.choice(len(sources), n, p=shares / shares.sum())
        for index, draw in enumerate(sources.values()):
            if len(rows := np.flatnonzero(chosen == index)):
                x[rows] = draw(len(rows), rng)
        return x

    step = limits.chunk_rows(count, math.prod(shape))
    return (batch(min(step, count - start)) for start in range(0, count, step))


def _sampler(chain: Chain) -> Sampler | None:
    first = next(iter(chain.stages.values())).model
    return first if isinstance(first, Sampler) else None


def _bank(chain: Chain) -> Any:
    """The classifier, if it has an autoencoder a class and reads the samples themselves."""
    last = chain.stages[chain.classifier].model if chain.classifier else None
    return last if isinstance(last, AutoencoderBank) and not chain.encoders else None


def _sources(fitted: Fitted) -> dict[str, _Draw]:
    """How to draw from the decoder, or from each class of a bank that has the rows for it."""
    chain, name, mixtures = fitted.chain, fitted.combination, fitted.code_mixtures
    if not (chain.decoder or _bank(chain)):
        lack = "its classifier reads codes, and it has no decoder"
        lack = lack if chain.encoders and chain.classifier else "it has no decoder"
        raise Unsuitable(
            f"{name} cannot generate samples, since {lack}. An autoencoder can, such as vae or "
            "autoencoder, and so can the classifiers residual-svd, residual-ae and residual-vae."
        )
    if chain.is_sparse:
        raise Unsuitable(
            f"{name} cannot generate samples, since a dictionary does not know which of its "
            "latents fire together."
        )
    sources: dict[str, _Draw] = {}
    sizes = dict(zip(fitted.classes, fitted.class_counts, strict=False))
    for each in fitted.classes if _bank(chain) else [ALL_ROWS]:
        model = decoder_of(fitted, each)
        if each != ALL_ROWS and isinstance(model, Sampler):
            if sizes.get(each, LEAST_ROWS) >= LEAST_ROWS and each not in fitted.undrawn:
                sources[each] = partial(_member_samples, model)
        elif mixtures is None:
            raise Unsuitable(
                f"this {name} model has no mixture of its codes to draw samples from. Fit it again "
                "with `aezoo fit`, or with `aezoo run --task generate`, which add one."
            )
        elif each in mixtures:
            decode = chain.decode if each == ALL_ROWS else batched(model.decode)
            sources[each] = partial(mixtures[each].sample, decode)
    if not sources:
        raise Unsuitable(_too_few(fitted, fitted.classes if _bank(chain) else ()))
    return sources


def _only_class(fitted: Fitted, name: str) -> dict[str, _Draw]:
    if not _bank(fitted.chain):
        raise Unsuitable(
            f"{fitted.combination} cannot draw from one class. That takes an autoencoder for each "
            f"class, with no encoder before it: try {_BANKS}."
        )
    if name not in fitted.classes:
        raise AezooError(f'the model has no class "{name}". {suggestion(name, fitted.classes)}')
    if name not in (sources := _sources(fitted)):
        raise Unsuitable(_too_few(fitted, [name]))
    return {name: sources[name]}


def _too_few(fitted: Fitted, classes: Sequence[str]) -> str:
    of_classes = f" of {listed(classes, 10)}" if classes else ""
    return (
        f"{fitted.combination} was fitted on fewer than {LEAST_ROWS} distinct rows{of_classes}, "
        "and samples would give them away."
    )


@standard_settings()
def _own_samples(sampler: Any, n: int, seed: int, batch: int) -> np.ndarray:
    if not isinstance(sampler, nnx.Module):  # an outside model
        return np.asarray(sampler.sample(n, key=jax.random.fold_in(jax.random.key(seed), batch)))
    return np.asarray(_compiled_samples(graph_of(sampler), n, nnx.state(sampler), seed, batch))


@partial(jax.jit, static_argnums=(0, 1), compiler_options=compiler_options())
def _compiled_samples(graph: Any, n: int, state: Any, seed: int, batch: int) -> jax.Array:
    key = jax.random.fold_in(jax.random.key(seed), batch)
    return nnx.merge(graph, state, copy=True).sample(n, key=key)


def _member_samples(member: Sampler, n: int, rng: np.random.Generator) -> np.ndarray:
    """In batches of one size, since JAX compiles for each size that it meets."""
    seed, starts = int(rng.integers(2**31)), range(0, n, _MEMBER_BATCH)
    return np.concatenate([_own_samples(member, _MEMBER_BATCH, seed, i) for i in starts])[:n]
