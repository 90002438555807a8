"""Runs a random graph between fences, and compares its results with NumPy's."""

import numpy as np

import plait
from error_bounds import Bounded
from plait._errors import InternalError

FENCE, FENCE_BYTES = 0xA5, 256


def assert_matches(results, case, how):
    for name, got, wanted in zip(case.graph.outputs, results, case.outputs, strict=True):
        where = f"output {name!r}, {how}"
        assert (got.shape, got.dtype) == (wanted.array.shape, wanted.dtype), where
        if not np.any(wanted.error):
            np.testing.assert_array_equal(got, wanted.array, err_msg=where)
        elif (misses := Bounded(wanted.wide, wanted.error).misses(got)).any():
            at = tuple(np.argwhere(misses)[0].tolist())
            raise AssertionError(
                f"{where}: {misses.sum()} of {misses.size} are wrong. At {at} it is {got[at]}, not "
                f"{wanted.wide[at]} within {np.broadcast_to(wanted.error, got.shape)[at]:.1e}"
            )


def fenced(array):
    """A copy of `array` between two fences, and the fences, which nothing may write."""
    memory = np.full(array.nbytes + 2 * FENCE_BYTES, FENCE, np.uint8)
    inside = memory[FENCE_BYTES:-FENCE_BYTES].view(array.dtype).reshape(array.shape)
    inside[...] = array
    return inside, [memory[:FENCE_BYTES], memory[-FENCE_BYTES:]]


def run_unjudged(run, *arguments):
    """It may be refused, and then gives None, but it must not crash."""
    try:
        return run(*arguments)
    except plait.Error as error:
        if isinstance(error, InternalError):
            raise
        return None


def run(case, donate=(), **options):
    how = f"compiled with {options}, donating {donate}"
    print(how)
    return run_module(plait.compile(case.graph, donate=donate, **options), case, donate, how)


def run_module(module, case, donate, how, binds=True):
    """Runs a plain call, then a binding whose outputs all have memory of their own."""
    originals = {port.name: x for port, x in zip(module.inputs, case.inputs, strict=True)}
    fences = []

    def place(array):
        inside, around = fenced(array)
        fences.extend(around)
        return inside

    called, bound = ({name: place(x) for name, x in originals.items()} for _ in "cb")
    results = list(module.run(called).values())
    assert_matches(results, case, how)
    if binds:
        pairs = zip(module.outputs, results, strict=True)
        outputs = {port.name: place(np.full(x.shape, 77, port.dtype)) for port, x in pairs}
        module.bind(bound, outputs).run()
        assert_matches(outputs.values(), case, f"{how}, bound")

    for name in originals.keys() - set(donate):
        for inputs in (called, bound):
            assert inputs[name].tobytes() == originals[name].tobytes(), f"{name} was overwritten"
    assert all((fence == FENCE).all() for fence in fences), "a run wrote outside its buffers"
    return results
