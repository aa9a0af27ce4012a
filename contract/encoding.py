"""How values in the user's spaces become a network's inputs and outputs. The collector and the trainer share it."""

import numpy as np

from slowloop.contract.spaces import Array, Box, Discrete, MultiBinary, Space, leaf_values, leaves, zeros


class ObservationEncoder:
    """Splits observations into images and one flat vector of features, leaf by leaf in key order."""

    def __init__(self, space: Space) -> None:
        self._images = [(path, leaf) for path, leaf in leaves(space) if isinstance(leaf, Box) and leaf.is_image]
        self._others = [pair for pair in leaves(space) if pair not in self._images]
        kinds = [
            np.full(leaf.size if isinstance(leaf, Box | MultiBinary) else sum(leaf.counts), isinstance(leaf, Box))
            for _, leaf in self._others
        ]
        # Only measured features are standardised: a rare one-hot would be blown up.
        self.is_measured: Array = np.concatenate([np.zeros(0, bool), *kinds])
        self.feature_count = len(self.is_measured)
        self._is_one_vector = isinstance(space, Box) and len(space.shape) == 1
        self.image_shapes = [_channels_first(np.zeros((0, *leaf.shape))).shape[1:] for _, leaf in self._images]

    def features(self, batch: Array) -> Array:
        """[batch, feature_count] float64, not yet standardised. Discrete choices are one-hot, and bits stay bits."""
        if self._is_one_vector:
            return batch.astype(np.float64)
        columns = []
        for path, leaf in self._others:
            values = leaf_values(batch, path).reshape(len(batch), leaf.size)
            if isinstance(leaf, Box | MultiBinary):
                columns.append(values)
            else:
                for element, (start, count) in enumerate(zip(leaf.starts, leaf.counts, strict=True)):
                    columns.append(values[:, element, None] == np.arange(start, start + count))
        return np.concatenate(columns, axis=1, dtype=np.float64) if columns else np.zeros((len(batch), 0))

    def images(self, batch: Array) -> list[Array]:
        """Each image leaf as [batch, channels, height, width] float32, where a pixel of 255 is 1.0."""
        return [
            np.divide(_channels_first(leaf_values(batch, path)), np.float32(255), dtype=np.float32)
            for path, _ in self._images
        ]


def _channels_first(images: Array) -> Array:
    if images.ndim == 3:
        return images[:, None]
    return images if images.shape[1] < images.shape[3] else images.transpose(0, 3, 1, 2)


class ActionLayout:
    """Any action as continuous elements plus categorical choices, leaf by leaf in key order.

    A network's head gives the means of the continuous elements, then the logits of each choice. A bit is a choice
    of two. A mask has one flag for each logit.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._boxes = [(path, leaf) for path, leaf in leaves(space) if isinstance(leaf, Box)]
        self._choices = [(path, leaf) for path, leaf in leaves(space) if not isinstance(leaf, Box)]
        self.low: Array = np.concatenate([np.zeros(0), *(leaf.bounds()[0] for _, leaf in self._boxes)])
        self.high: Array = np.concatenate([np.zeros(0), *(leaf.bounds()[1] for _, leaf in self._boxes)])
        self.choice_counts = tuple(count for _, leaf in self._choices for count in leaf.counts)
        self.choice_starts = np.array([start for _, leaf in self._choices for start in leaf.starts], np.int64)
        self.continuous_count = len(self.low)
        self.logit_count = sum(self.choice_counts)
        ends = np.cumsum(self.choice_counts, dtype=int).tolist()
        self._low_row, self._high_row = self.low[None], self.high[None]  # Equal shapes spare numpy a broadcast.
        self.logit_slices = [slice(end - count, end) for end, count in zip(ends, self.choice_counts, strict=True)]

    def element_names(self, *, continuous: bool) -> list[str]:
        """Of the continuous elements, or of the choices, as a CSV file would head them."""
        names: list[str] = []
        for path, leaf in self._boxes if continuous else self._choices:
            stem = ".".join(("action", *path))
            names += leaf.names or ([stem] if leaf.size == 1 else [f"{stem}_{at}" for at in range(leaf.size)])
        return names

    def continuous(self, batch: Array) -> Array:
        """The first half of `split`."""
        if isinstance(self.space, Box) and batch.ndim == 2:
            return batch.astype(np.float64)
        return self.split(batch)[0]

    def split(self, batch: Array) -> tuple[Array, Array]:
        """[batch, continuous_count] float64 in the user's units, and [batch, choices] indices counted from 0."""
        count = len(batch)
        if isinstance(self.space, Box):
            return batch.reshape(count, self.continuous_count).astype(np.float64), np.zeros((count, 0), np.int64)
        continuous = [leaf_values(batch, path).reshape(count, leaf.size) for path, leaf in self._boxes]
        chosen = [leaf_values(batch, path).reshape(count, leaf.size) for path, leaf in self._choices]
        return (
            np.concatenate([np.zeros((count, 0)), *continuous], axis=1),
            np.concatenate([np.zeros((count, 0), np.int64), *chosen], axis=1) - self.choice_starts,
        )

    def join(self, continuous: Array, choices: Array) -> Array:
        """The inverse of `split`."""
        if isinstance(space := self.space, Box):
            batch = continuous.astype(space.dtype)
            return batch if len(space.shape) == 1 else batch.reshape(len(batch), *space.shape)
        if isinstance(space, Discrete):
            return (choices + space.start if space.start else choices).ravel()
        batch = zeros(space, len(continuous))
        for parts, values in ((self._boxes, continuous), (self._choices, choices + self.choice_starts)):
            offset = 0
            for path, leaf in parts:
                target = leaf_values(batch, path)
                target[...] = values[:, offset : offset + leaf.size].reshape(target.shape)
                offset += leaf.size
        return batch

    def clip(self, batch: Array) -> Array:
        if not self.continuous_count:
            return batch
        continuous, choices = self.split(batch)
        return self.join(self.inside(continuous), choices)

    def inside(self, continuous: Array) -> Array:
        return np.minimum(np.maximum(continuous, self._low_row), self._high_row)
