"""PyTorch's programs, through its own translation to ONNX. Only the submodules import PyTorch."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from plait._errors import UnsupportedError

if TYPE_CHECKING:
    from plait._torch.source import TorchModel


def require_packages() -> None:
    if missing := [name for name in ("torch", "onnxscript") if find_spec(name) is None]:
        raise UnsupportedError(f"a PyTorch model needs: pip install {' '.join(missing)}")


def is_from_pytorch(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.export.ExportedProgram | torch.nn.Module)


def open_program(source: object) -> TorchModel:
    require_packages()
    from plait._torch.exported import model_of

    return model_of(source)
