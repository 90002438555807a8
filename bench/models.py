"""Finds the benchmark's models, and exports, quantizes or downloads those that it can."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

EXPORTED = ["resnet50", "mobilenet_v2", "shufflenet_v2_x1_0", "densenet121", "resnet18", "swin_t"]
PUBLISHED = ["ultraface", "fastestdet"]
STREAMING = ["gtcrn"]
TFLITE = ["mobilenet_v1_uint8", "vww", "resnet8"]
# The activations are uint8, or int8 in the signed ones.
QUANTIZED = ["resnet50_int8", "mobilenet_v2_int8"]
SIGNED = [f"{name}_signed" for name in QUANTIZED]
DEFAULT_MODELS = [*EXPORTED, *PUBLISHED, *QUANTIZED, "minilm", *TFLITE]
MODELS = [*DEFAULT_MODELS, *SIGNED, *STREAMING]

# Those of sizes, decode and quantized, whose free dimensions are left free.
_EXPORTED_FREE = ["resnet18_free", "ssdlite"]
_PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_DOWNLOADED = {
    "minilm_free": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_dynamic": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", _PIPER),
    "piper_settings": ("rhasspy/piper-voices", f"{_PIPER}.json"),
}
# Each becomes a folder.
_FROM_OPTIMUM = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "whisper_tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}

MINILM_SHAPE = (1, 128)
MINILM_VOCABULARY = 30522
PUBLISHED_FOLDER = Path(os.environ.get("PLAIT_MODELS", ROOT.parent / "shared" / "models"))
CASES_FOLDER = PUBLISHED_FOLDER.parent / "cases"
_LLAMA_CPP = ROOT / "build" / "llama.cpp" / "bin"


def llama_cpp_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_LLAMA_CPP)


def model_path(name: str, suffix: str = ".onnx") -> Path:
    """Where the model is. A published one, which nothing here downloads, may be missing."""
    if name in PUBLISHED + STREAMING:
        return PUBLISHED_FOLDER / f"{name}.onnx"
    if name in TFLITE:
        return PUBLISHED_FOLDER / f"{name}.tflite"
    return _made(ROOT / "build" / "models" / f"{name}{suffix}", lambda path: _write(name, path))


def batched_path(name: str, batch: int) -> Path:
    """The same network with the batch written into its file, so that every side can specialize."""
    single = model_path(name)
    if batch == 1 or not single.exists():
        return single
    path = ROOT / "build" / "models" / f"batch{batch}" / single.name
    if name in EXPORTED:
        return _made(path, lambda partial: _export(name, partial, batch))
    from batching import write_batched

    return _made(path, lambda partial: write_batched(single, partial, batch))


def _made(path: Path, write: Callable[[Path], None]) -> Path:
    if not path.exists():
        print(f"Preparing {path.stem}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave half a model under its name.
        partial = path.with_suffix(".partial")
        write(partial)
        partial.replace(path)
    return path


def _export(name: str, path: Path, batch: int = 1) -> None:
    script = ROOT / "bench" / "export.py"
    subprocess.run([_python_with_torch(), script, name, path, str(batch)], check=True)


def _write(name: str, path: Path) -> None:
    if name in EXPORTED + _EXPORTED_FREE:
        _export(name, path)
    elif name in _FROM_OPTIMUM:
        _export_with_optimum(*_FROM_OPTIMUM[name], path)
    elif name in _DOWNLOADED:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(*_DOWNLOADED[name]), path)
    elif name in ("smollm2_dynamic", "smollm2_4bit"):
        source, form = model_path("smollm2", "") / "model.onnx", name.removeprefix("smollm2_")
        script = ROOT / "bench" / "quantize_weights.py"
        subprocess.run([_optimum("onnx-ir") / "python", script, form, source, path], check=True)
    elif name == "smollm2_q4_0":
        _write_gguf(_FROM_OPTIMUM["smollm2"][0], path)
    elif name == "minilm":
        _fix_minilm(path)
    else:
        from quantize import quantize

        quantize(model_path(name.partition("_int8")[0]), path, signed_activations=name in SIGNED)


def _fix_minilm(path: Path) -> None:
    """Writes the shape into the file, so that the peers can specialize for it as Plait does."""
    import onnx

    model = onnx.load(model_path("minilm_free"))
    for value in (*model.graph.input, *model.graph.output):
        for dimension, extent in zip(value.type.tensor_type.shape.dim, MINILM_SHAPE, strict=False):
            dimension.dim_value = extent
    onnx.save(model, path)


def _optimum(*more_packages: str) -> Path:
    """The folder of its programs.

    Optimum pins many packages, so it gets an environment of its own on top of PyTorch's.
    """
    programs = ROOT / "build" / "optimum" / "bin"
    if not (programs / "optimum-cli").exists():
        venv = ["-m", "venv", "--system-site-packages"]
        subprocess.run([_python_with_torch(), *venv, programs.parent], check=True)
    pip = [str(programs / "python"), "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "optimum-onnx~=0.1.0", "onnxruntime", *more_packages], check=True)
    return programs


def _export_with_optimum(repository: str, task: str, folder: Path) -> None:
    export = ["export", "onnx", "--model", repository, "--task", task]
    subprocess.run([_optimum() / "optimum-cli", *export, folder], check=True, stdout=sys.stderr)


def _write_gguf(repository: str, path: Path) -> None:
    """Without --pure, the last product would keep 8 bits, where the ONNX file has 4."""
    with tempfile.TemporaryDirectory() as folder:
        floats, script = Path(folder, "floats.gguf"), ROOT / "bench" / "export_gguf.py"
        subprocess.run([_optimum("gguf") / "python", script, repository, floats], check=True)
        quantize = [str(llama_cpp_program("llama-quantize")), "--pure"]
        subprocess.run([*quantize, floats, path, "Q4_0"], check=True, stdout=sys.stderr)


def _python_with_torch() -> Path:
    """The one that ./dev installs from conda-forge, or else this one, with PyPI's larger build."""
    python = ROOT / ".venv" / "torch" / "bin" / "python"
    if python.exists():
        return python
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--editable", f"{ROOT}[export]"], check=True)
    return Path(sys.executable)
