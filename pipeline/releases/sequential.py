"""Wald's sequential test on two versions' returns, in its t form, which needs no known variance."""

import math
from typing import Literal

import numpy as np

from slowloop.contract.settings.releases import CanarySettings
from slowloop.pipeline.ledger.tally import Observed

Verdict = Literal["promote", "withdraw"]
_QUADRATURE_POINTS = 400


def canary_verdict(current: Observed, candidate: Observed, settings: CanarySettings) -> Verdict | None:
    """None while more episodes are needed."""
    fewer = min(current.episodes, candidate.episodes)
    if fewer < settings.min_episodes:
        return None
    evidence = log_evidence_of_drop(current, candidate, settings.margin)
    if evidence >= math.log((1 - settings.wrong_promotions) / settings.wrong_withdrawals):
        return "withdraw"
    if evidence <= math.log(settings.wrong_promotions / (1 - settings.wrong_withdrawals)):
        return "promote"
    if fewer >= settings.max_episodes:
        return "withdraw" if evidence > 0 else "promote"
    return None


def log_evidence_of_drop(reference: Observed, other: Observed, margin: float) -> float:
    """The log likelihood ratio of "worse by `margin` standard deviations" to "no different", given the t statistic.

    That is the noncentral t density over the central one: exp(-shift^2 / 2) E[exp(shift * cosine * X)], where X is
    chi-distributed with one more degree of freedom, and cosine = t / sqrt(degrees + t^2) stays finite at no variance.
    """
    weight = reference.episodes * other.episodes / (reference.episodes + other.episodes)
    drop = reference.return_sum / reference.episodes - other.return_sum / other.episodes
    scatter = sum((side.return_std or 0.0) ** 2 * (side.episodes - 1) for side in (reference, other))
    if abs(drop) <= 1e-9 * abs(reference.return_sum) / reference.episodes:  # Only the rounding of the running sums.
        cosine = 0.0
    else:
        cosine = drop * math.sqrt(weight / (scatter + weight * drop**2))
    degrees, shift = reference.episodes + other.episodes - 2, margin * math.sqrt(weight)
    return _log_integral(degrees, shift * cosine) - _log_integral(degrees, 0.0) - shift**2 / 2


def _log_integral(degrees: int, tilt: float) -> float:
    """Of x^degrees exp(tilt x - x^2 / 2) over x > 0, which is no wider than a unit Gaussian around its peak."""
    peak = (tilt + math.sqrt(tilt**2 + 4 * degrees)) / 2
    x, width = np.linspace(max(peak - 9, 1e-9), peak + 9, _QUADRATURE_POINTS, retstep=True)
    return float(np.logaddexp.reduce(degrees * np.log(x) + tilt * x - x**2 / 2) + math.log(width))
