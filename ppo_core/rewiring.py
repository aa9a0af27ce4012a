"""A network for wider spaces that acts as the old one did: new inputs get no weight, and new choices no chance."""

import dataclasses

import numpy as np

from slowloop.contract.architecture import Architecture, Tensors
from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array, Space

UNTRIED = "action.untried"  # Flags the head's outputs for choices that wait for the first update.
_UNTRIED_LOGIT = -40.0  # Below the mean of the other logits.


def with_whole_range(architecture: Architecture, tensors: Tensors, action: Space) -> tuple[Architecture, Tensors]:
    """A carried policy, free to use all of the wider action. A new choice gets the mean of the others' logits."""
    if UNTRIED in tensors:
        tensors = dict(tensors)
        tensors["head.bias"] = (tensors["head.bias"] - _UNTRIED_LOGIT * tensors.pop(UNTRIED)).astype(np.float32)
    if keeps_to_old_bounds(architecture, action):
        architecture = dataclasses.replace(architecture, action=action)
    return architecture, tensors


def keeps_to_old_bounds(architecture: Architecture, action: Space) -> bool:
    own, whole = ActionLayout(architecture.action), ActionLayout(action)
    return not (np.array_equal(own.low, whole.low) and np.array_equal(own.high, whole.high))


def logit_places(old: Space, new: Space) -> Array:
    """For each logit of the old action, its place among the new one's."""
    before, after = ActionLayout(old), ActionLayout(new)
    shifts = before.choice_starts - after.choice_starts
    choices = zip(after.logit_slices, shifts, before.choice_counts, strict=True)
    return np.concatenate([np.zeros(0, np.int64), *(part.start + shift + np.arange(n) for part, shift, n in choices)])
