"""The reference of `verify --integer-io`: the model as it is written, between two conversions."""

from collections.abc import Mapping, Sequence

import numpy as np

from plait._comparison import Arrays, Link, Reference
from plait._integer_io import Steps


class InIntegers:
    """Both conversions are exact, since the model's own undo them."""

    def __init__(self, inner: Reference, steps: Mapping[str, Steps], outputs: Arrays) -> None:
        self.runtime, self._inner = inner.runtime, inner
        self._steps = {
            name: each._replace(dtype=outputs[name].dtype) if name in outputs else each
            for name, each in steps.items()
        }

    def links(self, outputs: Sequence[str]) -> list[Link]:
        return self._inner.links(outputs)

    def values(self, inputs: Arrays, names: Sequence[str]) -> Arrays:
        given = dict(inputs)
        for name in given.keys() & self._steps.keys():
            _, scale, zero_point = self._steps[name]
            given[name] = np.asarray(
                (given[name].astype(np.float64) - zero_point) * scale, np.float32
            )
        found = dict(self._inner.values(given, names))
        for name in found.keys() & self._steps.keys():
            dtype, scale, zero_point = self._steps[name]
            steps = np.rint(found[name].astype(np.float64) / scale)
            found[name] = np.asarray(steps + zero_point).astype(dtype)
        return found

    def unsettled(self, outputs: Sequence[str]) -> dict[str, float]:
        found = self._inner.unsettled(outputs)
        return {name: most for name, most in found.items() if name not in self._steps}
