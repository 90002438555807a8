"""Finds the benchmark's models, and exports those that come from torchvision."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

EXPORTED = ["resnet50", "mobilenet_v2", "shufflenet_v2_x1_0", "densenet121", "resnet18", "swin_t"]
PUBLISHED = ["ultraface", "fastestdet"]
PUBLISHED_FOLDER = Path(os.environ.get("PLAIT_MODELS", ROOT.parent / "shared" / "models"))


def model_path(name: str) -> Path:
    """Where the model is. A published one, which nothing here downloads, may be missing."""
    if name in PUBLISHED:
        return PUBLISHED_FOLDER / f"{name}.onnx"
    path = ROOT / "build" / "models" / f"{name}.onnx"
    if not path.exists():
        python = _python_with_torch()
        print(f"Exporting {name}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([python, ROOT / "bench" / "export.py", name, path], check=True)
    return path


def _python_with_torch() -> Path:
    """Prefers conda-forge's build for CPUs: PyPI's brings gigabytes of CUDA libraries."""
    if not shutil.which("micromamba"):
        pip = [sys.executable, "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "--editable", f"{ROOT}[bench]"], check=True)
        return Path(sys.executable)
    prefix = ROOT / "build" / "torch"
    installed = prefix / "installed"
    if not installed.exists():
        print("Installing PyTorch, to export the networks", file=sys.stderr)
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(prefix)]
        packages = ["python=3.11", "pytorch-cpu", "torchvision=*=cpu*", "onnx"]
        subprocess.run([*create, "--override-channels", "-c", "conda-forge", *packages], check=True)
        installed.touch()
    return prefix / "bin" / "python"
