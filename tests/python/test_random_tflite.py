"""Random quantized TFLite layers agree with the reference kernels: integers exactly."""

import random

import numpy as np

import plait
from emitted_runs import random_memory_options, run_emitted
from random_tflite import random_case
from tflite_builder import model_of, serialize


def test_random_tflite(graph_seed, tmp_path):
    case, chooser = random_case(graph_seed), random.Random(graph_seed)
    (path := tmp_path / "model.tflite").write_bytes(serialize(model_of(*case.operators)))
    print(f"seed {graph_seed}\n{case}")  # Shown if the test fails.

    def check(actual, options):
        # Noise does not cancel, so the largest result stands for the size of a sum's terms.
        allowed = 1e-5 * max(np.abs(case.expected).max(), 1) if actual.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            actual, case.expected, 0, allowed, err_msg=str(options), strict=True
        )

    options = {"cpu": chooser.choice(["native", "generic"]), "threads": chooser.choice([1, 3])}
    options["disable"] = chooser.sample(plait.passes(), chooser.choice([0, 0, 1, 4]))
    check(plait.compile(path, **options)(case.input), options)
    if chooser.random() < 0.4:
        check(plait.compile(path, "c", **options)(case.input), options | {"target": "c"})
    else:
        options = random_memory_options(chooser)
        check(*run_emitted(path, [case.input], [case.expected], **options), options)
