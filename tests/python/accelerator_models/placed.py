"""A Primitive for the tutorial's NPU, whose tensors and limits are a test's to choose."""

import math
import re

from plait.accelerator import Primitive

KINDS = {
    "x": "inputs",
    "a": "inputs",
    "b": "inputs",
    "w": "filters",
    "y": "results",
    "c": "results",
}


def placed(memories, limits):
    """`memories` has a Memory and its first address in the model, or None, for each kind of tensor.

    `limits` has the most for products of sizes, such as "OH OW".
    """

    class Placed(Primitive):
        def __init__(self, name):
            super().__init__(name)
            self.known, self.addresses = {}, {}

        def sizes(self, names):
            sizes = super().sizes(names)
            self.known |= dict(zip(names.split(), sizes, strict=True))
            return sizes

        def place(self, name, options):
            memory, first = memories[KINDS.get(name, "parameters")] or (None, 0)
            self.addresses[name] = f"${name} + {first}" if memory else f"npu_map(${name})"
            return options | {"memory": memory}

        def operand(self, name, *arguments, **options):
            return super().operand(name, *arguments, **self.place(name, options))

        def result(self, name, *arguments, **options):
            super().result(name, *arguments, **self.place(name, options))

        def call(self, statements, **options):
            for names, most in limits.items():
                if set(names.split()) <= set(self.known):
                    self.limit(math.prod(self.known[name] for name in names.split()) <= most)
            statements = re.sub(r"\$(\w+)", lambda x: self.addresses.get(x[1], x[0]), statements)
            super().call(statements, **options)

    return Placed
