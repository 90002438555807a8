"""Downloads, exports or quantizes each of the benchmarks' models when it is first needed."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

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
# Each becomes a folder.
_FROM_OPTIMUM = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "whisper_tiny": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}

MINILM_SHAPE = (1, 128)
MINILM_VOCABULARY = 30522
SOURCES: dict[str, dict[str, str]] = tomllib.loads((ROOT / "bench" / "published.toml").read_text())
FOLDER = ROOT / "build" / "models"
# Published models that were fetched some other way. Nothing is written here.
COPIES_FOLDER = Path(os.environ.get("PLAIT_MODELS", ROOT.parent / "shared" / "models"))
CASES_FOLDER = COPIES_FOLDER.parent / "cases"
_TIMEOUT_SECONDS = 60
_LLAMA_CPP = ROOT / "build" / "llama.cpp" / "bin"


class DownloadError(Exception):
    """A published model could not be had, or is not the file that was published."""


def llama_cpp_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_LLAMA_CPP)


def golden_path(name: str) -> Path:
    """Eight inputs of one of MLPerf Tiny's models, and TFLite Micro's outputs for them."""
    return ROOT / "bench" / "golden" / f"{name}.npz"


def local_path(file: str) -> Path:
    """Where a published model is, or will be once it is downloaded."""
    return COPIES_FOLDER / file if (COPIES_FOLDER / file).exists() else FOLDER / file


def published_path(file: str) -> Path:
    """Downloads the model if need be. One that is already here is checked too."""
    path = local_path(file)
    if path.exists():
        _check(file, path.read_bytes(), path, "Delete it, and it is downloaded again.")
    return _made(path, lambda partial: _download(file, partial))


def model_path(name: str, suffix: str = ".onnx") -> Path:
    file = f"{name}.tflite" if name in TFLITE else name + suffix
    if file in SOURCES:
        return published_path(file)
    return _made(FOLDER / file, lambda path: _write(name, path))


def batched_path(name: str, batch: int) -> Path:
    """The same network with the batch written into its file, so that every side can specialize."""
    single = model_path(name)
    if batch == 1:
        return single
    path = FOLDER / f"batch{batch}" / single.name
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


def _download(file: str, path: Path) -> None:
    url = SOURCES[file]["url"]
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            data = response.read()
    except (OSError, HTTPException) as error:
        raise DownloadError(
            f"could not download {url}: {error}. Try again, or save it as {FOLDER / file}."
        ) from None
    _check(file, data, url, "Nothing was saved.")
    path.write_bytes(data)


def _check(file: str, data: bytes, origin: Path | str, advice: str) -> None:
    received, expected = hashlib.sha256(data).hexdigest(), SOURCES[file]["sha256"]
    if received != expected:
        raise DownloadError(f"{origin} has the SHA-256 {received}; expected {expected}. {advice}")


def _export(name: str, path: Path, batch: int = 1) -> None:
    script = ROOT / "bench" / "export.py"
    subprocess.run([_python_with_torch(), script, name, path, str(batch)], check=True)


def _write(name: str, path: Path) -> None:
    if name in EXPORTED + _EXPORTED_FREE:
        _export(name, path)
    elif name in _FROM_OPTIMUM:
        _export_with_optimum(*_FROM_OPTIMUM[name], path)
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


def main() -> None:
    files = {Path(file).stem: file for file in SOURCES}
    parser = argparse.ArgumentParser(
        prog="./dev models", description="Downloads the published models, and prints their paths."
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"default: {', '.join(files)}")
    names = parser.parse_args().names or list(files)
    if unknown := [name for name in names if name not in files]:
        parser.error(f"received {', '.join(unknown)}; expected some of {', '.join(files)}")
    failures = 0
    for name in names:
        # One host that is down should not keep back the others' models.
        try:
            print(published_path(files[name]), flush=True)
        except DownloadError as error:
            print(f"error: {error}", file=sys.stderr)
            failures += 1
    if failures:
        sys.exit(f"{failures} of {len(names)} models failed.")


if __name__ == "__main__":
    main()
