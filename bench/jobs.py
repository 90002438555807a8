"""The work that sizes, decode and quantized give to either runtime, on one thread.

As a program, jobs.py JOB RUNTIME MODEL does one job, and prints when its first result came and its
peak memory. Each runtime is imported only when it is used, so that neither pays for the other.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from models import MINILM_VOCABULARY

Arrays: TypeAlias = dict[str, NDArray[Any]]
Run: TypeAlias = Callable[[Arrays], Arrays]

BATCHES = 32
TOKENS = 64
STATE = {"past_key_values.*": "present.*"}
# "Tell me a long story.", in SmolLM2's template for a chat.
PROMPT = np.array([[1, 4093, 198, 31530, 549, 253, 986, 1977, 30, 2, 198, 1, 520, 9531, 198]])
EMPTY_CACHE: Arrays = {
    f"past_key_values.{layer}.{part}": np.zeros((1, 3, 0, 64), np.float32)
    for layer in range(30)
    for part in ("key", "value")
}


def onnx_session(model: Path | bytes, threads: int, flush_subnormals: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.set_denormal_as_zero", str(int(flush_subnormals)))
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_peer(path: Path) -> Run:
    session = onnx_session(path, 1)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def sentences(batch: int, length: int) -> Arrays:
    """Random words for MiniLM. The first sentence fills its row, and the rest may be padded."""
    random = np.random.default_rng([batch, length])
    lengths = np.append(length, random.integers(1, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    words = random.integers(MINILM_VOCABULARY, size=mask.shape) * mask
    return {"input_ids": words, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def batches() -> list[Arrays]:
    """Of 1 to 16 sentences, and 4 to 256 tokens."""
    shapes = np.random.default_rng(0).integers((1, 4), (17, 257), (BATCHES, 2))
    return [sentences(batch, length) for batch, length in shapes]


def next_cache(cache: Arrays, outputs: Arrays) -> Arrays:
    return {name: outputs[name.replace("past_key_values", "present")] for name in cache}


def generate(run: Run, cache: Arrays, prompt: NDArray[Any] = PROMPT) -> Iterator[int]:
    """SmolLM2's likeliest tokens, without end. A stream has its own cache, and is given none."""
    tokens, length = prompt, 0
    while True:
        start, length = length, length + tokens.shape[1]
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(start, length)[None],
        }
        outputs = run(inputs | cache)
        cache = next_cache(cache, outputs)
        tokens = outputs["logits"][:, -1:].argmax(-1)
        yield tokens.item()


def _load(runtime: str, path: Path) -> Run:
    if runtime == "ort":
        return load_peer(path)
    import plait

    if runtime == "stream":
        return plait.compile(path, threads=1, state=STATE).stream().run
    return plait.compile(path, threads=1).run


def main(job: str, runtime: str, path: str) -> None:
    run = _load(runtime, Path(path))
    results = (
        map(run, batches())
        if job == "embed"
        else islice(generate(run, {} if runtime == "stream" else EMPTY_CACHE), TOKENS)
    )
    first, *_ = (time.monotonic() for _ in results)
    # ru_maxrss would count the parent's memory.
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(first, 1024 * int(peak))


if __name__ == "__main__":
    main(*sys.argv[1:])
