"""Observation and action spaces.

A batch of values is always one numpy array with the batch first. For a dict space it is a structured array,
so `batch["camera"]` keeps its own dtype, and slicing, comparing and joining work as for any other column.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from slowloop.contract.errors import DataError

Array = NDArray[Any]


@dataclass(frozen=True)
class Box:
    shape: tuple[int, ...]
    low: tuple[float, ...] = (-math.inf,)  # Flat; a single number stands for every element.
    high: tuple[float, ...] = (math.inf,)
    dtype: str = "float32"
    names: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        return self.dtype == "uint8" and len(self.shape) in (2, 3)

    def bounds(self) -> tuple[Array, Array]:
        """Flat float64 bounds, rounded as stored values are, so that a clipped value equals its bound exactly."""
        rounding = np.float32 if self.dtype == "float32" else np.float64
        low, high = (np.broadcast_to(np.array(side, rounding), self.size) for side in (self.low, self.high))
        return low.astype(np.float64), high.astype(np.float64)


class _Choices:
    """A space made of independent choices: element i takes one of `counts[i]` values from `starts[i]` on."""

    dtype: ClassVar[str] = "int64"

    @property
    def counts(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def starts(self) -> tuple[int, ...]:
        return (0,) * self.size

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    def outside(self, values: Array) -> Array:
        """Which elements of a [batch, size] array are not among the choices."""
        offsets = values - np.array(self.starts)
        return np.asarray(~((offsets >= 0) & (offsets < np.array(self.counts)) & (values == np.floor(values))))


@dataclass(frozen=True)
class Discrete(_Choices):
    n: int
    start: int = 0
    names: tuple[str, ...] = ()

    @property
    def counts(self) -> tuple[int, ...]:
        return (self.n,)

    @property
    def starts(self) -> tuple[int, ...]:
        return (self.start,)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()


@dataclass(frozen=True)
class MultiDiscrete(_Choices):
    nvec: tuple[int, ...]
    names: tuple[str, ...] = ()

    @property
    def counts(self) -> tuple[int, ...]:
        return self.nvec


@dataclass(frozen=True)
class MultiBinary(_Choices):
    n: int
    names: tuple[str, ...] = ()

    @property
    def counts(self) -> tuple[int, ...]:
        return (2,) * self.n


@dataclass(frozen=True)
class Dict:
    spaces: tuple[tuple[str, "Space"], ...]  # Sorted by key, so that the order in a file never matters.


Leaf = Box | Discrete | MultiDiscrete | MultiBinary
Space = Leaf | Dict
LeafPath = tuple[str, ...]


def leaves(space: Space, path: LeafPath = ()) -> Iterator[tuple[LeafPath, Leaf]]:
    if isinstance(space, Dict):
        for key, inner in space.spaces:
            yield from leaves(inner, (*path, key))
    else:
        yield path, space


def leaf_values(batch: Array, path: LeafPath) -> Array:
    """A view of one leaf's part of a batch."""
    for key in path:
        batch = batch[key]
    return batch


def item_dtype(space: Space) -> np.dtype[Any]:
    if isinstance(space, Dict):
        return np.dtype([(key, item_dtype(inner)) for key, inner in space.spaces])
    return np.dtype((space.dtype, space.shape))


def zeros(space: Space, count: int) -> Array:
    return np.zeros(count, item_dtype(space))


def all_finite(space: Space, batch: Array) -> Array:
    """One flag for each value in the batch."""
    finite = np.ones(len(batch), bool)
    for path, leaf in leaves(space):
        if leaf.dtype.startswith("float"):
            elements = np.isfinite(leaf_values(batch, path))
            if not elements.all():
                finite &= elements.reshape(len(batch), leaf.size).all(axis=1)
    return finite


def to_batch(space: Space, value: Any, what: str, *, allow_nan: bool = False) -> tuple[Array, bool]:
    """Check one value or a batch, as a user would pass it. Returns a batch, and whether it was one value."""
    if not isinstance(space, Dict):
        return _leaf_to_batch(space, value, what, allow_nan)
    expected = [key for key, _ in space.spaces]
    found = list(value) if isinstance(value, Mapping) else getattr(getattr(value, "dtype", None), "names", None)
    if found is None or set(found) != set(expected):
        raise DataError(f"The {what} must be a dict with the keys {expected}; it has {found or 'none'}.")
    parts = {key: to_batch(inner, value[key], f"{what}[{key!r}]", allow_nan=allow_nan) for key, inner in space.spaces}
    sizes = {len(part) for part, _ in parts.values()}
    if len(sizes) > 1:
        raise DataError(f"The parts of the {what} hold different numbers of values: {sorted(sizes)}.")
    batch = zeros(space, sizes.pop())
    for key, (part, _) in parts.items():
        batch[key] = part
    return batch, all(single for _, single in parts.values())


def _leaf_to_batch(leaf: Leaf, value: Any, what: str, allow_nan: bool) -> tuple[Array, bool]:
    try:
        values = np.asarray(value)
        if values.dtype.kind not in "fiu":
            values = values.astype(np.float64)
    except (TypeError, ValueError):
        raise DataError(f"The {what} must be numbers of shape {list(leaf.shape)}, not {value!r:.80}.") from None
    single = values.shape == leaf.shape or (leaf.shape != () and values.ndim <= 1 and values.size == leaf.size)
    if not single and values.shape[1:] not in (leaf.shape, (leaf.size,)):
        raise DataError(
            f"The {what} has shape {list(values.shape)}. Give one of shape {list(leaf.shape)}, or a batch of them."
        )
    flat = values.reshape(-1, leaf.size)
    if not isinstance(leaf, Box):
        wrong = leaf.outside(flat)
        if wrong.any():
            row, element = np.argwhere(wrong)[0]
            first, count = leaf.starts[element], leaf.counts[element]
            raise DataError(
                f"The {what} is {flat[row, element]}; give a whole number from {first} to {first + count - 1}."
            )
    elif not leaf.dtype.startswith("float") and flat.dtype != leaf.dtype:
        limits = np.iinfo(leaf.dtype)
        if not ((flat >= limits.min) & (flat <= limits.max) & (flat == np.floor(flat))).all():
            raise DataError(f"The {what} is {leaf.dtype}: give whole numbers from {limits.min} to {limits.max}.")
    batch = flat.astype(leaf.dtype, copy=False).reshape(len(flat), *leaf.shape)
    if not allow_nan and batch.dtype.kind == "f" and not np.isfinite(batch).all():
        raise DataError(f"The {what} holds NaN or infinity. Check the sensor, or whatever produced it.")
    return batch, single


def to_user(space: Space, batch: Array, *, single: bool) -> Any:
    """The inverse of `to_batch`: arrays, dicts of them, and a plain int for one discrete value."""
    if isinstance(space, Dict):
        return {key: to_user(inner, batch[key], single=single) for key, inner in space.spaces}
    if not single:
        return np.ascontiguousarray(batch)
    return batch.item(0) if isinstance(space, Discrete) else batch[0].copy()


def to_plain(value: Any) -> Any:
    """What `to_user` returned, as lists and numbers that JSON can hold."""
    if isinstance(value, Mapping):
        return {key: to_plain(inner) for key, inner in value.items()}
    return np.asarray(value).tolist()
