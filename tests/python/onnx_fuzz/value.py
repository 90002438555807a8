"""A tensor's right value, and how far another right answer may be from it."""

from typing import NamedTuple

import numpy as np

# An error of this much leaves only the sign of a zero open.
EITHER_SIGN = float(np.finfo(float).smallest_subnormal)


def held_type(dtype):
    """Between nodes, float16 is kept as float32."""
    return np.dtype("f") if dtype == np.float16 else dtype


class Value(NamedTuple):
    """Each error is for an element. Where it is 0, even the sign of a zero is known."""

    array: np.ndarray  # What an output of the model shows.
    error: np.ndarray
    held: np.ndarray  # What a later node reads.
    doubt: np.ndarray

    @classmethod
    def exact(cls, array):
        none = np.broadcast_to(0.0, array.shape)
        return cls(array, none, array.astype(held_type(array.dtype), copy=False), none)

    @classmethod
    def computed(cls, held, doubt, dtype, is_exact=False):
        """Where a sum `is_exact` it still has its doubt: a later scale may go into its weights."""
        held, doubt = np.asarray(held, held_type(dtype)), np.asarray(doubt)
        array, error = held.astype(dtype, copy=False), np.where(is_exact, EITHER_SIGN, doubt)
        if dtype == np.float16:
            ends = [(held + side).astype(dtype).astype(float) for side in (-error, error)]
            gaps = [np.where(end == array, 0, np.abs(end - array)) for end in ends]
            error = np.where(error > 0, np.fmax(np.fmax(*gaps), EITHER_SIGN), 0)
        return cls(array, error, held, doubt)

    def rounded(self):
        """As an explicit cast leaves it."""
        if self.array.dtype != np.float16:
            return self
        return self._replace(held=self.array.astype("f"), doubt=self.error)

    def misses(self, actual):
        """Which elements of `actual` are wrong."""
        wanted = self.array
        if wanted.dtype.kind != "f":
            near = (self.error > 0) & (np.abs(actual.astype(float) - wanted) <= self.error)
            return (actual != wanted) & ~near
        with np.errstate(invalid="ignore"):
            near = (self.error > 0) & (np.abs(actual.astype(float) - wanted) <= self.error)
        same = (actual == wanted) & (np.signbit(actual) == np.signbit(wanted))
        return ~(near | same | (np.isnan(actual) & np.isnan(wanted)))
