"""llama.cpp as a peer, through its own programs, on one thread."""

import json
import os
import re
import subprocess
from pathlib import Path

from models import llama_cpp_program

PROGRAMS = ("llama-bench", "llama-completion", "llama-quantize")


def _run(program: str, model: Path, *flags: object) -> subprocess.CompletedProcess[str]:
    words = [llama_cpp_program(program), "-m", model, "-t", 1, "-ngl", 0, "-dev", "none", *flags]
    done = subprocess.run(
        list(map(str, words)),
        # Its BLAS would otherwise take every core.
        env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{program} failed:\n{done.stderr}")
    return done


def llama_bench(model: Path, *, prompt: int = 0, steps: int = 0, context: int = 0) -> float:
    """The seconds of one prompt, or of all the steps, after a warm-up and `context` tokens."""
    done = _run(
        "llama-bench", model, "-p", prompt, "-n", steps, "-d", context, "-r", 1, "-o", "json"
    )
    (result,) = json.loads(done.stdout)
    return float(result["avg_ns"]) / 1e9


def instruction_sets(model: Path) -> list[str]:
    """Those that it was built for. A package for every CPU may have only the oldest."""
    log = _run("llama-completion", model, "-p", "a", "-n", 1, "-no-cnv").stderr
    return re.findall(r"\b((?:S?SSE|AVX|AMX|NEON|DOTPROD|SVE)\w*) = 1", log)
