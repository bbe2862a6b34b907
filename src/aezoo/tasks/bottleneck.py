"""The task "bottleneck": how much a code holds, and how much of it is in use."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from aezoo.errors import Unsuitable
from aezoo.files import release
from aezoo.metrics import NON_NEGATIVE, RATE, Score, information
from aezoo.metrics.latents import Latents
from aezoo.metrics.reconstruction import squared_error
from aezoo.networks.variational import divergence
from aezoo.pipeline import Chain
from aezoo.protocols import Quantiser, VariationalEncoder
from aezoo.tasks.experiment import Arrays, Experiment, Outputs
from aezoo.tasks.likelihood import row_key
from aezoo.tasks.thumbnails import Drawable, thumbnails
from aezoo.training.inference import apply
from aezoo.training.linear import row_blocks

_NO_RATE = "it is for variational and quantised codes"
METRICS = {
    "rate": _NO_RATE,
    "distortion": f"{_NO_RATE} that have a decoder",
    "active_units": "it is for variational codes",
    "codebook_perplexity": "it is for quantised codes",
    "l0": "",
    "dead_share": "",
}
"""Each with the reason that a code may lack it."""

_DRAWS = 32
"""For each row's divergence, where that has no closed form."""
_ACTIVE_VARIANCE = 0.01
_COLLAPSED_NATS = 0.25
_COLLAPSED_SHARE = 1 / 3
"""Of the nats that a quantised code could hold."""
_BLOCK_VALUES = 2**22


class Bottleneck:
    """Describe the last encoder's code. No value is best by itself, so none ranks a board.

    Anomalies do not count, since they would hide a collapse on the normal rows.
    """

    ranked_by = ()

    def per_row(self, outputs: Outputs) -> Arrays:
        chain, odd = outputs.experiment.chain, outputs.anomalous
        if not chain.encoders:
            raise Unsuitable("it has no encoder")
        counted = np.ones(outputs.count, bool) if odd is None else ~odd
        rows = {"counted": counted} | _firing(outputs, counted)
        stage, drawn = chain.stages[chain.encoders[-1]], None
        if isinstance(stage.model, Quantiser):
            indices = stage.apply("code_indices", outputs.encoder_input)
            rows["indices"], drawn = indices.reshape(outputs.count, -1), outputs.reconstructions
        elif has_rate(chain):
            sent = apply(_Channel(stage.model).send, outputs.encoder_input)
            rows |= {"nats": sent[:, 0], "centres": outputs.codes}
            drawn = chain.decode(sent[:, 1:]) if chain.decoder else None
        return rows if drawn is None else rows | {"error": squared_error(drawn, outputs.clean)}

    def scores(self, experiment: Experiment, rows: Arrays) -> dict[str, Score | str]:
        if not (counted := rows["counted"]).any():
            raise Unsuitable("the test rows hold no normal rows")
        chain, found = experiment.chain, {}
        if "nats" in rows:
            found = _of_a_posterior(rows["nats"][counted], rows["centres"][counted])
        elif "indices" in rows:
            entries = chain.stages[chain.encoders[-1]].model.codebook_size()
            found = _of_a_codebook(rows["indices"][counted], entries)
        if "error" in rows:
            found["distortion"] = Score.mean(rows["error"][counted], False, NON_NEGATIVE)
        found["l0"] = Score.mean(rows["l0"][counted], False, NON_NEGATIVE)
        found["dead_share"] = Score(float(1 - rows["fired"].any(axis=0).mean()), False, limits=RATE)
        return METRICS | {name: score.among(counted) for name, score in found.items()}

    def figures(self, outputs: Outputs, rows: Arrays) -> Arrays:
        """For a dictionary: each latent's frequency, and the strongest rows of a few latents."""
        if outputs.sparse_codes is None:
            return {}
        latents = Latents.of(outputs.sparse_codes)
        shown, preparation = latents.typical(), outputs.experiment.fitted.preparation
        found = {
            "latent_frequencies": latents.frequencies.astype(np.float32),
            "shown_latents": shown,
            "latent_rows": latents.rows[shown],
            "latent_values": latents.values[shown],
        }
        if isinstance(preparation, Drawable) and len(shown):
            x = outputs.take(latents.rows[shown].ravel()).noisy
            x = x.reshape(len(shown), -1, *preparation.shape)
            found |= thumbnails(preparation, latent_images=x)
        return found


def has_rate(chain: Chain) -> bool:
    """Whether its last encoder is quantised, or is variational and can be traced."""
    model = chain.stages[chain.encoders[-1]].model if chain.encoders else None
    is_variational = isinstance(model, VariationalEncoder) and isinstance(model, nnx.Module)
    return is_variational or isinstance(model, Quantiser)


def _firing(outputs: Outputs, counted: np.ndarray) -> Arrays:
    """Each row's count of coordinates that are not zero, and (1, width) which ones any row uses."""
    fired = np.zeros((1, outputs.code_width or 0), bool)
    if (codes := outputs.sparse_codes) is not None:
        fired[0, codes[counted].indices] = True
        return {"l0": np.diff(codes.indptr), "fired": fired}
    codes, counts = outputs.codes, []
    step = max(1, _BLOCK_VALUES // codes.shape[1])
    for block, wanted in zip(row_blocks(codes, step), row_blocks(counted, step), strict=True):
        on = block != 0
        counts.append(on.sum(axis=1))
        fired |= on[wanted].any(axis=0)
        release(codes)
    return {"l0": np.concatenate(counts), "fired": fired}


def _of_a_posterior(nats: np.ndarray, centres: np.ndarray) -> dict[str, Score]:
    # An estimate from draws can fall just below zero.
    rate = Score.mean(nats, False, (min(0.0, float(nats.min())), math.inf))
    if rate.value < _COLLAPSED_NATS:
        rate = replace(rate, warning="its posterior has collapsed")
    active = np.count_nonzero(centres.var(axis=0, dtype=float) > _ACTIVE_VARIANCE)
    return {"rate": rate, "active_units": Score(float(active), limits=NON_NEGATIVE)}


def _of_a_codebook(indices: np.ndarray, entries: int) -> dict[str, Score]:
    rate, (count, slots) = information.codebook_rate(indices), indices.shape
    # The rows cannot show more entries than there are rows.
    if rate.value < _COLLAPSED_SHARE * slots * math.log(min(entries, count)):
        rate = replace(rate, warning="its codebook has collapsed")
    return {"rate": rate, "codebook_perplexity": information.codebook_perplexity(rate, slots)}


class _Channel(nnx.Module):
    def __init__(self, model: Any) -> None:
        self.model = model

    def send(self, x: jax.Array) -> jax.Array:
        """(n, 1 + width) each row's KL(q(z | x) || p(z)), and then one draw of its code."""
        prior = self.model.prior()

        def of_row(row: jax.Array) -> jax.Array:
            q, keys = self.model.posterior(row[None]), jax.random.split(row_key(row), 1 + _DRAWS)
            nats = jax.lax.map(lambda key: divergence(q, prior, key=key), keys[1:])
            return jnp.append(nats.mean(), q.draw(1, key=keys[0])[0])

        return jax.vmap(of_row)(x)
