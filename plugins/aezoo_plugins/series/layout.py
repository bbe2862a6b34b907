"""What the training series says of how to cut it: its period, its windows and its folds."""

from collections.abc import Sequence

import numpy as np

from aezoo import Series

FOLDS = 3
_LEAST_WINDOWS = 12
_SHORTEST_PERIOD, _LONGEST_PERIOD = 6, 1500
_CLEAR, _NEARLY_HIGHEST = 0.1, 0.8
_SHORT_WINDOW = 64
_SAMPLE_VALUES, _SAMPLE_STEPS, _LEAST_BLOCKS = 2**19, (2**14, 2**16), 4


def sampled_steps(series: Series, reach: int, rng: np.random.Generator) -> np.ndarray:
    """All the steps of a short series. Of a long one, blocks four times `reach`, from all over."""
    length = 4 * reach
    most = np.clip(_SAMPLE_VALUES // series.values.shape[1], *_SAMPLE_STEPS)
    block = np.cumsum(series.since_start % length == 0) - 1
    sizes = np.bincount(block)
    count = round(max(most, _LEAST_BLOCKS * length) / sizes.mean())
    # One block is drawn from each of `count` equal parts, so that no season or machine is missed.
    drawn = (np.arange(count) + rng.random()) * len(sizes) / count
    return np.flatnonzero(np.isin(block, drawn.astype(int)))


def period(values: np.ndarray) -> int:
    """The lag of the first clear peak in the channels' mean autocorrelation; 0 if there is none.

    `values` is (channels, steps), with mean 0. A peak counts if it is nearly as high as any.

    >>> period(np.sin(np.arange(500) * 2 * np.pi / 25)[None])
    25
    """
    steps = values.shape[1]
    power = sum(np.abs(np.fft.rfft(channel, 2 * steps)) ** 2 for channel in values)
    covariance = np.fft.irfft(power)[: min(_LONGEST_PERIOD, steps // 4) + 2]
    correlation = covariance / (covariance[0] or 1)
    rise = correlation - np.minimum.accumulate(correlation).clip(0)
    lags = np.arange(_SHORTEST_PERIOD, len(correlation) - 1)
    highest_near = correlation[lags] >= np.maximum(correlation[lags - 1], correlation[lags + 1])
    peaks = lags[highest_near & (rise[lags] > _CLEAR)]
    if not len(peaks):
        return 0
    first = peaks[correlation[peaks] >= _NEARLY_HIGHEST * correlation[peaks].max()][0]
    # Noise makes small peaks on the way up to the true one.
    near = peaks[(peaks >= first) & (peaks < 1.5 * first)]
    return int(near[correlation[near].argmax()])


def fitting_lengths(series: Series, wanted: Sequence[int]) -> list[int]:
    """Those of the `wanted` lengths that the series has enough windows of, in rising order.

    A window is at most a quarter of the series. A long one is at most a quarter of the usual
    stretch, and a short one may be the whole of it.
    """
    usual = int(np.median(series.lengths[series.stretch]))
    longest = min(len(series) // 4, max(usual // 4, _SHORT_WINDOW))
    lengths = sorted(each for each in {min(each, usual) for each in wanted} if 1 < each <= longest)
    while lengths:
        fold = folds(series, lengths[-1])
        counts = (len(whole_windows(series, fold != each, lengths[-1])) for each in range(FOLDS))
        if min(counts) >= _LEAST_WINDOWS:
            break
        lengths.pop()
    return lengths


def folds(series: Series, longest: int) -> np.ndarray:
    """(steps,) the third of its stretch that each step is in; or, if that is short, of the series.

    So each machine's windows are judged by a fit that knows the machine, as new ones will be.
    """
    lengths = series.lengths[series.stretch]
    of_series = np.arange(len(series)) * FOLDS // len(series)
    return np.where(lengths >= FOLDS * longest, series.since_start * FOLDS // lengths, of_series)


def whole_windows(series: Series, usable: np.ndarray, length: int) -> np.ndarray:
    """The last step of each window that lies in one stretch, and has only `usable` steps."""
    ends = np.flatnonzero(series.since_start >= length - 1)
    unusable = np.append(0, np.cumsum(~usable))
    return ends[unusable[ends + 1] == unusable[ends + 1 - length]]
