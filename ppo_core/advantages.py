"""Generalised advantage estimation (arXiv:1506.02438), with V-trace's correction for older data (arXiv:1802.01561)."""

import numpy as np

from slowloop.contract.spaces import Array

_BLOCK = 16


def estimate_advantages(
    reward: Array,
    value: Array,
    terminated: Array,
    trains: Array,
    *,
    discount: Array | float,
    gae_lambda: float,
    trace_weight: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Advantages and value targets. All arrays have one entry for each row of a `Rollout`.

    A row that trains is terminated, or the next row holds its next observation. That row may be context, such as a
    truncated episode's final observation: it lends its value, has no advantage, and so ends the trace.
    `trace_weight` is 1 for the policy's own steps, and less for a step that it would now take less often.
    """
    discount = discount * (trains & ~terminated).astype(value.dtype)
    td_error = (reward + discount * _next(value) - value) * trains
    decay = discount * (gae_lambda * (_next(trace_weight) if isinstance(trace_weight, np.ndarray) else trace_weight))
    advantage = discounted_sums(td_error, decay)
    return advantage, value + trace_weight * advantage


def discounted_sums(terms: Array, decay: Array) -> Array:
    """sums[t] = terms[t] + decay[t] * sums[t + 1], with no Python loop over all t.

    Short blocks are summed side by side. What each block owes to those after it is the same problem, smaller.
    """
    count = len(terms)
    blocks = -(-count // _BLOCK)
    sums, reach = _as_columns(terms, blocks), _as_columns(decay, blocks)
    for step in range(_BLOCK - 2, -1, -1):
        sums[step] += reach[step] * sums[step + 1]
        reach[step] *= reach[step + 1]
    if blocks > 1:
        reach *= _next(discounted_sums(sums[0], reach[0]))
        sums += reach
    return sums.T.reshape(-1)[:count]


def _next(values: Array) -> Array:
    return np.concatenate([values[1:], np.zeros(1, values.dtype)])


def _as_columns(values: Array, blocks: int) -> Array:
    """[_BLOCK, blocks]: a block in each column, and zeros after the last value."""
    whole, rest = divmod(len(values), _BLOCK)
    columns = np.empty((_BLOCK, blocks), values.dtype)
    columns[:, :whole] = values[: whole * _BLOCK].reshape(whole, _BLOCK).T
    if rest:
        columns[:rest, whole], columns[rest:, whole] = values[-rest:], 0
    return columns
