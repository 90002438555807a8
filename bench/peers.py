"""The other runtimes, each as a function that runs one model on fixed inputs."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from iree_peer import iree
from jobs import onnx_session
from peer_files import with_constant_weights
from plait._comparison import Arrays
from subnormals import flushing

# Returns the outputs in the model's order.
Run: TypeAlias = Callable[[], list[NDArray[Any]]]


def onnx_runtime(path: Path, inputs: Arrays, threads: int) -> Run:
    session = onnx_session(path, threads)
    return lambda: session.run(None, inputs)


def best_onnx_runtime(path: Path, inputs: Arrays, threads: int) -> Run:
    """The option reaches only its pool and the process's first session, so `flushing` helps it."""
    model = with_constant_weights(path)
    session = flushing(partial(onnx_session, model, threads, flush_subnormals=True))
    return partial(flushing, partial(session.run, None, inputs))


def open_vino(path: Path, inputs: Arrays, threads: int) -> Run:
    # Importing the converter sends telemetry. OpenVINO does without it when that import fails.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # It would take bfloat16 on a CPU that has it.
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # As many threads as the others get, even where two share a core.
        "ENABLE_HYPER_THREADING": True,
        # It would pin the calling thread, which the others use too.
        "ENABLE_CPU_PINNING": False,
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    core = openvino.Core()
    model = core.read_model(with_constant_weights(path))
    request = flushing(lambda: core.compile_model(model, "CPU", settings).create_infer_request())
    infer = partial(request.infer, inputs, share_inputs=True, share_outputs=True)
    return lambda: list(flushing(infer).values())


def lite_rt(path: Path, inputs: Arrays, threads: int, reference: bool = False) -> Run:
    """With XNNPACK, which is its default, or with its `reference` kernels."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    feeds = [(port["index"], inputs[port["name"]]) for port in interpreter.get_input_details()]
    results = [port["index"] for port in interpreter.get_output_details()]

    def run() -> list[NDArray[Any]]:
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


class Peer(NamedTuple):
    label: str
    package: str
    suffix: str  # Of the files that it is timed on.
    load: Callable[[Path, Arrays, int], Run]

    def release(self) -> str:
        return f"{self.label} {version(self.package)}"


PEERS = {
    "ort": Peer("ORT", "onnxruntime", ".onnx", best_onnx_runtime),
    "openvino": Peer("OpenVINO", "openvino", ".onnx", open_vino),
    "iree": Peer("IREE", "iree-base-compiler", ".onnx", iree),
    "litert": Peer("LiteRT", "ai-edge-litert", ".tflite", lite_rt),
}
