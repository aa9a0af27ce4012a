"""What a policy may do on a batch of observations, in the user's units."""

import math
from dataclasses import dataclass

import numpy as np

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


@dataclass(slots=True)
class ActionDistribution:
    """Every array has the batch first. Actions go in and come out as batches of the action space."""

    layout: ActionLayout
    mean: Array  # [batch, continuous_count], before clipping.
    std: Array  # [continuous_count], or one row for each of the batch.
    logits: Array  # [batch, logit_count]; minus infinity where masked.
    next_state: Array | None  # To pass with the next observation, if the policy is recurrent.

    def choose(self, generator: np.random.Generator | None) -> Array:
        """Actions inside the bounds: random draws if there is a generator, and otherwise the most likely ones."""
        continuous, choices = self._draw(generator)
        return self.layout.join(self.layout.inside(continuous) if continuous.size else continuous, choices)

    def with_noise(self, noise: Array, generator: np.random.Generator | None) -> Array:
        """As `choose`, with the given standard normal noise on the continuous elements."""
        return self.layout.join(self.layout.inside(self.mean + self.std * noise), self._draw(generator)[1])

    def mode(self) -> Array:
        return self.choose(None)

    def sample(self, generator: np.random.Generator) -> Array:
        """Raw draws, which may lie beyond the bounds. `layout.clip` makes them safe to apply."""
        return self.layout.join(*self._draw(generator))

    def choice_log_probs(self) -> list[Array]:
        """For each choice, the [batch, n] log-probabilities of its values."""
        return [log_softmax(self.logits[:, part], axis=1) for part in self.layout.logit_slices]

    def log_prob(self, actions: Array) -> Array:
        """An element exactly on a bound was clipped, and gets the tail's mass. Any other gets the density."""
        return self.log_prob_of_parts(*self.layout.split(actions))

    def log_prob_of_parts(self, continuous: Array, choices: Array) -> Array:
        deviation = (continuous - self.mean) / self.std
        terms = log_density(deviation, np.log(self.std))
        for on_bound, side in ((continuous == self.layout.low, -1), (continuous == self.layout.high, 1)):
            if on_bound.any():
                on_bound = np.broadcast_to(on_bound, terms.shape)
                terms[on_bound] = log_tail(side * deviation[on_bound])
        total: Array = terms.sum(axis=1)
        for element, log_probs in enumerate(self.choice_log_probs()):
            total = total + np.take_along_axis(log_probs, choices[:, element, None], axis=1)[:, 0]
        return total

    def _draw(self, generator: np.random.Generator | None) -> tuple[Array, Array]:
        continuous, scores, parts = self.mean, self.logits, self.layout.logit_slices
        if generator and continuous.size:
            continuous = continuous + self.std * generator.standard_normal(continuous.shape)
        if generator and parts:
            scores = scores + generator.gumbel(size=scores.shape)
        if len(parts) == 1:
            return continuous, scores.argmax(1, keepdims=True)
        best = np.empty((len(scores), len(parts)), np.int64)
        for element, part in enumerate(parts):
            best[:, element] = scores[:, part].argmax(1)
        return continuous, best


def log_density(deviation: Array, log_std: Array) -> Array:
    """Of a Gaussian, at this many standard deviations from its mean."""
    return np.asarray(-0.5 * deviation * deviation - (log_std + LOG_SQRT_TWO_PI))


def log_softmax(logits: Array, axis: int) -> Array:
    shifted: Array = logits - logits.max(axis=axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return shifted


def log_tail(z: Array) -> Array:
    """log P(a standard normal > z)."""
    return np.fromiter(map(_log_tail, z.ravel().tolist()), float, z.size).reshape(z.shape)


def _log_tail(z: float) -> float:
    if z < 30:
        return math.log(0.5 * math.erfc(z / math.sqrt(2)))
    # erfc underflows further out, where the asymptotic series is exact to 1e-7.
    return -0.5 * z * z - math.log(z) - LOG_SQRT_TWO_PI + math.log1p((3 / (z * z) - 1) / (z * z))
