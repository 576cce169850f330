"""Estimates with 95% intervals. Attacks on the same shape are not independent, so shapes count."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int


NOTHING = Estimate(math.nan, math.nan, math.nan, 0)


def _variance(values: pd.Series, shapes: pd.Series) -> tuple[float, int]:
    """The cluster-robust variance of the mean, and the number of clusters."""
    totals = (values - values.mean()).groupby(shapes).sum()
    count = len(totals)
    return (totals**2).sum() / len(values) ** 2 * count / max(count - 1, 1), count


def _wilson(share: float, effective: float, n: int) -> Estimate:
    z = ndtri(0.975)
    middle = share + z**2 / (2 * effective)
    half = z * math.sqrt(share * (1 - share) / effective + z**2 / (4 * effective**2))
    low, high = ((middle + sign * half) / (1 + z**2 / effective) for sign in (-1, 1))
    return Estimate(share, min(max(low, 0), share), max(min(high, 1), share), n)


def rate(hits: pd.Series, shapes: pd.Series) -> Estimate:
    """Wilson's interval at the effective sample size, which is the number of shapes at 0 or 1."""
    if hits.empty:
        return NOTHING
    share = float(hits.mean())
    variance, count = _variance(hits.astype(float), shapes)
    effective = share * (1 - share) / variance if variance else count
    return _wilson(share, min(max(effective, count), len(hits)), len(hits))


def class_mean(hits: pd.Series, shapes: pd.Series, labels: pd.Series) -> Estimate:
    """The mean of the classes' rates, with Wilson's interval at Kish's effective sample size."""
    per_shape = hits.groupby([labels, shapes]).mean().groupby(level=0)
    sizes = per_shape.size()
    return _wilson(float(per_shape.mean().mean()), len(sizes) ** 2 / (1 / sizes).sum(), len(hits))


def mean(values: pd.Series, shapes: pd.Series, level: float = 0.95) -> Estimate:
    """Student's interval on the cluster-robust error. Missing values are left out."""
    values = values.dropna().astype(float)
    if values.empty:
        return NOTHING
    variance, count = _variance(values, shapes)
    half = stdtrit(count - 1, (1 + level) / 2) * math.sqrt(variance) if count > 1 else math.nan
    return Estimate(values.mean(), values.mean() - half, values.mean() + half, len(values))


def rate_difference(differences: pd.Series, shapes: pd.Series, level: float = 0.95) -> Estimate:
    """The mean of paired differences of hits, each -1, 0 or 1.

    Half a discordant shape of each sign is added to the variance (after Agresti and Min), so that
    a few agreeing pairs do not pass for certainty.
    """
    if differences.empty:
        return NOTHING
    variance, count = _variance(differences, shapes)
    half = ndtri((1 + level) / 2) * math.sqrt(variance + 1 / count**2)
    value = differences.mean()
    return Estimate(value, max(value - half, -1), min(value + half, 1), len(differences))


def median(values: pd.Series, shapes: pd.Series) -> Estimate:
    """Woodruff's interval: the quantiles at the ends of the interval of the share below."""
    values = values.dropna()
    if values.empty:
        return NOTHING
    below = rate(values <= values.median(), shapes)
    half = (below.high - below.low) / 2
    ordered = np.sort(values)
    low, high = np.quantile(ordered, [0.5 - half, 0.5 + half], method="inverted_cdf")
    return Estimate(float(np.median(ordered)), low, high, len(values))
