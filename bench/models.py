"""Finds the benchmark's models, and exports, quantizes or downloads those that it can."""

import os
import subprocess
import sys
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

MINILM_SHAPE = (1, 128)
MINILM_VOCABULARY = 30522
PUBLISHED_FOLDER = Path(os.environ.get("PLAIT_MODELS", ROOT.parent / "shared" / "models"))


def model_path(name: str) -> Path:
    """Where the model is. A published one, which nothing here downloads, may be missing."""
    if name in PUBLISHED + STREAMING:
        return PUBLISHED_FOLDER / f"{name}.onnx"
    if name in TFLITE:
        return PUBLISHED_FOLDER / f"{name}.tflite"
    path = ROOT / "build" / "models" / f"{name}.onnx"
    if not path.exists():
        print(f"Preparing {name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave half a model under its name.
        partial = path.with_suffix(".partial")
        _write(name, partial)
        partial.replace(path)
    return path


def _write(name: str, path: Path) -> None:
    if name in EXPORTED:
        subprocess.run([_python_with_torch(), ROOT / "bench" / "export.py", name, path], check=True)
    elif name == "minilm":
        _download_minilm(path)
    else:
        from quantize import quantize

        quantize(model_path(name.partition("_int8")[0]), path, signed_activations=name in SIGNED)


def _download_minilm(path: Path) -> None:
    """Writes the shape into the file, so that the peers can specialize for it as Plait does."""
    import onnx
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for value in (*model.graph.input, *model.graph.output):
        for dimension, extent in zip(value.type.tensor_type.shape.dim, MINILM_SHAPE, strict=False):
            dimension.dim_value = extent
    onnx.save(model, path)


def _python_with_torch() -> Path:
    """The one that ./dev installs from conda-forge, or else this one, with PyPI's larger build."""
    python = ROOT / ".venv" / "torch" / "bin" / "python"
    if python.exists():
        return python
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    subprocess.run([*pip, "--editable", f"{ROOT}[export]"], check=True)
    return Path(sys.executable)
