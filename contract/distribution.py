"""What a policy may do on a batch of observations, in the user's units."""

import math
from dataclasses import dataclass

import numpy as np

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class ActionDistribution:
    """Every array has the batch first. Actions go in and come out as batches of the action space."""

    layout: ActionLayout
    mean: Array  # [batch, continuous_count], before clipping.
    std: Array  # [continuous_count]
    logits: Array  # [batch, logit_count]; minus infinity where masked.
    next_state: Array | None  # To pass with the next observation, if the policy is recurrent.

    def mode(self) -> Array:
        """The most likely actions, inside the bounds."""
        clipped = np.minimum(np.maximum(self.mean, self.layout.low), self.layout.high)
        return self.layout.join(clipped, self._best(self.logits))

    def sample(self, generator: np.random.Generator) -> Array:
        """Raw draws, which may lie beyond the bounds. `layout.clip` makes them safe to apply."""
        continuous = self.mean + self.std * generator.standard_normal(self.mean.shape)
        return self.layout.join(continuous, self._best(self.logits + generator.gumbel(size=self.logits.shape)))

    def choice_log_probs(self) -> list[Array]:
        """For each choice, the [batch, n] log-probabilities of its values."""
        parts = (self.logits[:, part] for part in self.layout.logit_slices)
        return [logits - np.logaddexp.reduce(logits, axis=1, keepdims=True) for logits in parts]

    def log_prob(self, actions: Array) -> Array:
        """An element exactly on a bound was clipped, and gets the tail's mass. Any other gets the density."""
        continuous, choices = self.layout.split(actions)
        deviation = (continuous - self.mean) / self.std
        terms = -0.5 * deviation**2 - np.log(self.std) - _LOG_SQRT_TWO_PI
        for on_bound, sign in ((continuous == self.layout.low, 1), (continuous == self.layout.high, -1)):
            if on_bound.any():
                on_bound = np.broadcast_to(on_bound, terms.shape)
                terms[on_bound] = [_log_normal_cdf(sign * z) for z in deviation[on_bound].tolist()]
        total: Array = terms.sum(axis=1)
        for element, log_probs in enumerate(self.choice_log_probs()):
            total = total + np.take_along_axis(log_probs, choices[:, element, None], axis=1)[:, 0]
        return total

    def _best(self, scores: Array) -> Array:
        best = np.empty((len(scores), len(self.layout.logit_slices)), np.int64)
        for element, part in enumerate(self.layout.logit_slices):
            best[:, element] = scores[:, part].argmax(axis=1)
        return best


def _log_normal_cdf(z: float) -> float:
    if z > -30:
        return math.log(0.5 * math.erfc(-z / math.sqrt(2)))
    # erfc underflows further out, where the asymptotic series is exact to 1e-7.
    return -0.5 * z * z - math.log(-z) - _LOG_SQRT_TWO_PI + math.log1p(-1 / z**2 + 3 / z**4)
