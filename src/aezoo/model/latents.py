"""`explain` for a dictionary: how often each latent fires, and the samples that fire it most."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import tee
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from aezoo.data.rows import Rows
from aezoo.datasets import Located
from aezoo.errors import AezooError, counted
from aezoo.explain import MOST_DRAWN, Explanation, named_samples
from aezoo.metrics.latents import SHOWN, Latents
from aezoo.model.results import sparse_codes_of
from aezoo.pipeline import Chain, Fitted
from aezoo.progress import printable
from aezoo.tasks.thumbnails import Drawable, thumbnails

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class LatentExplanation(Explanation):
    """Of latents, which are numbered from 0, and not of samples."""

    _TITLE: ClassVar = "What fires each latent"
    _FIGURE_IN_WORDS: ClassVar = "How often the latents fire, and on which samples most"

    summary: Latents
    name_of: dict[int, str]
    """Each sample in `summary`, by its position."""
    listed: np.ndarray
    """The latents of `records` and `frame`: those that were asked for, or else all."""
    shown: np.ndarray
    """Those of `text` and `figure`: the same, or else a few from the commonest to the rarest."""
    images: np.ndarray | None
    """(shown, samples, height, width, channels) where the samples are pictures."""

    def records(self) -> list[dict[str, Any]]:
        """A dict for each latent, with `latent`, `frequency`, and its `samples` and `values`."""
        return list(map(self._record, self.listed.tolist()))

    def frame(self) -> "pd.DataFrame":
        """`latent`, `frequency`, `sample` and `value`. A latent that never fires has one row."""
        import pandas as pd

        lines = (
            (each["latent"], each["frequency"], *pair)
            for each in self.records()
            for pair in zip(each["samples"] or [""], each["values"] or [np.nan], strict=True)
        )
        return pd.DataFrame(lines, columns=["latent", "frequency", "sample", "value"])

    def text(self) -> str:
        """A line for each latent that is shown."""
        firings, total = self.summary.firings, self.summary.total
        lines = [
            f"{counted(len(firings), 'latent')}, of which {np.sum(firings == 0):,} never fire on "
            f"these {counted(total, 'sample')}."
        ]
        for each in map(self._record, self.shown.tolist()):
            pairs = zip(each["samples"], each["values"], strict=True)
            most = ", ".join(f"{printable(name)} ({value:.3g})" for name, value in pairs)
            count = f"{firings[each['latent']]:,} ({100 * each['frequency']:.3g}%)"
            does = f"fires on {count}, most on {most}" if most else "never fires"
            lines.append(f"latent {each['latent']} {does}")
        return "\n".join(lines) + "\n"

    def figure(self) -> "Figure":
        """A histogram of the frequencies, and the strongest samples of up to 50 latents."""
        from aezoo.report import canvas, latents

        shares, shown = self.summary.frequencies, self.shown[:MOST_DRAWN]
        panels = [latents.histogram("How often the latents fire", shares)]
        if any(names := [self._record(latent)["samples"] for latent in shown.tolist()]):
            found = shown, shares[shown], names, self.summary.values[shown], self.images
            panels.append(latents.strongest("The samples that fire them most", *found))
        return canvas.FigureSpec("latents", "", "", panels).stacked(1.2 * canvas.WIDTH)

    def _record(self, latent: int) -> dict[str, Any]:
        summary = self.summary
        rows = summary.rows[latent, : summary.firings[latent]]
        return {
            "latent": latent,
            "frequency": float(summary.firings[latent] / summary.total),
            "samples": [self.name_of[row] for row in rows.tolist()],
            "values": summary.values[latent, : len(rows)].tolist(),
        }

    def _caption(self) -> str:
        return self.text()


def explain_latents(
    fitted: Fitted,
    data: Located,
    chunks: Callable[[], Iterator[Rows]],
    samples: Sequence[str],
    latents: Sequence[int],
) -> LatentExplanation:
    """Of the `latents`, and of those strongest in the `samples`. `chunks()` reads `data`."""
    chain, preparation = fitted.chain, fitted.preparation
    width = chain.encode(np.zeros((1, *preparation.shape), np.float32)).size
    for latent in latents:
        if not (isinstance(latent, Integral) and 0 <= latent < width):
            raise AezooError(f"there is no latent {latent!r}. They run from 0 to {width - 1}.")
    asked = [*latents, *(_strongest_in(chain, chunks(), samples) if samples else ())]
    summary, names = _summary(chain, chunks())
    if samples or len(latents):
        listed = shown = np.array(list(dict.fromkeys(asked)), int)
    else:
        listed, shown = np.arange(width), summary.typical()
    images = None
    if isinstance(preparation, Drawable) and len(shown):
        x = _samples_at(summary.rows[shown[:MOST_DRAWN]], chunks())
        [images] = thumbnails(preparation, strongest=x).values()
    none = np.empty((0, 0))
    return LatentExplanation(
        preparation, [], none, none, none, none, data, summary, names, listed, shown, images
    )


def _summary(chain: Chain, chunks: Iterator[Rows]) -> tuple[Latents, dict[int, str]]:
    """Only the names of samples that have been among some latent's strongest are kept."""
    summary, names = None, dict[int, str]()
    for chunk in chunks:
        start, own = summary.total if summary else 0, chunk.samples.names
        found = Latents.of(sparse_codes_of(chain, chunk))
        summary = summary.followed_by(found) if summary else found
        names |= {row: own[row - start] for row in summary.rows[summary.rows >= start].tolist()}
    assert summary
    return summary, names


def _strongest_in(chain: Chain, chunks: Iterator[Rows], wanted: Sequence[str]) -> Iterator[int]:
    """The latents with the greatest values in each of the samples of these names."""
    chunks, searched = tee(chunks)
    found = named_samples((chunk.samples for chunk in searched), wanted, MOST_DRAWN)
    for named, chunk in zip(found, chunks, strict=True):
        if len(named):
            own = chunk.take(np.isin(chunk.samples.rows, named.rows))
            for code in sparse_codes_of(chain, own).toarray():
                best = np.argsort(-code, kind="stable")[:SHOWN]
                yield from best[code[best] > 0].tolist()


def _samples_at(rows: np.ndarray, chunks: Iterator[Rows]) -> np.ndarray:
    """(*rows.shape, *sample) the samples at these positions. The first stands in for -1."""
    wanted, places = np.unique(np.maximum(rows, 0), return_inverse=True)
    found, start = [], 0
    for chunk in chunks:
        own = wanted[(wanted >= start) & (wanted < start + len(chunk))] - start
        found.append(np.asarray(chunk.filled[own]))
        start += len(chunk)
    return np.concatenate(found)[places.reshape(rows.shape)]
