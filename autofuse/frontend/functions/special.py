"""The functions of scipy.special that models use. SciPy is loaded by the user's code, never from here."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autofuse.frontend.dispatch import implements
from autofuse.frontend.functions.ufuncs import formula, primitive


@formula("scipy.special.expit")
def _expit(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@formula("scipy.special.log_expit")
def _log_expit(x: Any) -> Any:
    return -np.logaddexp(0, -x)


@formula("scipy.special.logit")
def _logit(p: Any) -> Any:
    centred = 2 * p - 1  # near one half the plain ratio is close to 1, and its logarithm loses digits
    return np.where(abs(centred) < 0.5, 2 * np.arctanh(centred), np.log(p / (1 - p)))


@formula("scipy.special.ndtr")
def _ndtr(x: Any) -> Any:
    return 0.5 * primitive("erfc", x * -math.sqrt(0.5))


@formula("scipy.special.xlogy")
def _xlogy(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))


@formula("scipy.special.xlog1py")
def _xlog1py(x: Any, y: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y))


@formula("scipy.special.entr")
def _entr(x: Any) -> Any:
    return np.where(x < 0, -math.inf, np.where(x == 0, 0, -x * np.log(x)))


@formula("scipy.special.rel_entr")
def _rel_entr(x: Any, y: Any) -> Any:
    ratio = np.where(abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x) - np.log(y))
    is_outside = (x < 0) | (y < 0)
    return np.where(np.isnan(x) | np.isnan(y), math.nan, np.where(is_outside, math.inf, np.where(x == 0, 0, x * ratio)))


@implements("scipy.special.softplus")
def _softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


@implements("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@implements("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = x - _finite_peak(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = a if a.element.kind == "f" else a.astype(np.float64)
    peak = _finite_peak(a, axis, **({"initial": -math.inf} if a.node.is_empty else {}))
    return np.log(np.exp(a - peak).sum(axis, keepdims=keepdims)) + (peak if keepdims else peak.squeeze(axis))


def _finite_peak(x: Any, axis: Any, **options: Any) -> Any:
    peak = x.max(axis, keepdims=True, **options)
    return np.where(np.isfinite(peak), peak, 0)
