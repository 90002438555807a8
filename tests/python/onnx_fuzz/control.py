"""If, Loop and Scan, a step at a time. `call` takes a body and its arguments to its results."""

import numpy as np

from onnx_fuzz.runtimes import Rejected


def _stack(rows, axis=0):
    if not rows:
        raise Rejected("ONNX Runtime guesses the shape of no rows")
    return type(rows[0])(*(np.stack(parts, axis) for parts in zip(*rows, strict=True)))


def _rows(value, axis=0):
    return [
        type(value)(*(np.asarray(np.take(part, i, axis)) for part in value))
        for i in range(value.array.shape[axis])
    ]


def _if(call, attributes, operands, _opset):
    return call(attributes["then_branch" if operands[0].array.item() else "else_branch"], [])


def _loop(call, attributes, operands, _opset):
    trips, first, *states = operands
    body, history = attributes["body"], []
    running = first or trips.exact(np.array(True))
    while len(history) < trips.array.item() and running.array.item():
        running, *results = call(body, [trips.exact(np.array(len(history))), running, *states])
        if first is None and not running.array.item():
            raise Rejected("with no first condition, the specification ignores the body's")
        states = results[: len(states)]
        history.append(results[len(states) :])
    return states + [
        _stack([step[i] for step in history]) for i in range(len(body.output) - 1 - len(states))
    ]


def _scan(call, attributes, operands, opset):
    if opset < 9:
        plain = attributes | {"scan_input_directions": attributes.get("directions")}
        batch = zip(*map(_rows, operands[1:]), strict=True)
        results = [_scan(call, plain, list(sample), 9) for sample in batch]
        return [_stack(column) for column in zip(*results, strict=True)]

    def setting(name, position):
        return attributes[name][position] if attributes.get(name) else 0

    def directed(rows, name, position):
        return rows[::-1] if setting(name, position) else rows

    body, count, history = attributes["body"], attributes["num_scan_inputs"], []
    states = operands[:-count]
    sequences = [
        directed(_rows(x, setting("scan_input_axes", i)), "scan_input_directions", i)
        for i, x in enumerate(operands[-count:])
    ]
    for rows in zip(*sequences, strict=True):
        results = call(body, [*states, *rows])
        states = results[: len(states)]
        history.append(results[len(states) :])
    return states + [
        _stack(
            directed([step[i] for step in history], "scan_output_directions", i),
            setting("scan_output_axes", i),
        )
        for i in range(len(body.output) - len(states))
    ]


REPLAYS = {"If": _if, "Loop": _loop, "Scan": _scan}
