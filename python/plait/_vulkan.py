"""Finds the parts that `compile(model, target="vulkan")` needs, and shows them to the loader.

Lavapipe and Arm's emulation layers are added to what the system has. The stub still prefers a
driver with data graphs of its own, and then a GPU.
"""

import ctypes
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

from plait._errors import UnsupportedError

_LOADER = "libvulkan.so.1"
_ADVICE = "./dev setup vulkan installs it, or see docs/vulkan.md"


def prepare() -> list[Path]:
    """Readies this process to run a Vulkan stub. Returns the include folders that build one."""
    # Where ./dev installs, an active conda environment, and LunarG's SDK.
    prefixes = [Path(sys.prefix, "vulkan"), Path(sys.prefix)]
    if sdk := os.environ.get("VULKAN_SDK"):
        prefixes.append(Path(sdk))

    include = _headers([*prefixes, Path("/usr/local"), Path("/usr")])
    if not os.environ.get("PLAIT_VULKAN_LOADER"):
        loaders = (prefix / "lib" / _LOADER for prefix in prefixes)
        _load(next(filter(Path.exists, loaders), _LOADER), "the Vulkan loader")
    for driver in sorted(prefixes[0].glob("share/vulkan/icd.d/*.json")):
        _append("VK_ADD_DRIVER_FILES", driver)
    _offer_emulation()
    return [include]


def _headers(prefixes: list[Path]) -> Path:
    found = "none"
    for prefix in prefixes:
        header = prefix / "include/vulkan/vulkan_core.h"
        if header.exists():
            if re.search(rb"#define VK_ARM_data_graph\b", header.read_bytes()):
                return prefix / "include"
            found = f"older ones in {header.parent}"
    raise UnsupportedError(
        f"target 'vulkan' needs a copy of the Vulkan headers, 1.4.319 or later, and found {found}; "
        + _ADVICE
    )


def _offer_emulation() -> None:
    wheel = find_spec("emulation_layer")
    if wheel is None or wheel.origin is None:
        return
    deployed = Path(wheel.origin).with_name("deploy")
    # Their manifests hold bare file names, which only find libraries that are already loaded.
    for library in sorted(deployed.glob("lib*/libVkLayer_*.so")):
        _load(library, "Arm's emulation layer, 0.11 or later")
    manifests = deployed / "share/vulkan/explicit_layer.d"
    # The loader ignores the second variable if the first is set.
    _append("VK_LAYER_PATH" if "VK_LAYER_PATH" in os.environ else "VK_ADD_LAYER_PATH", manifests)


def _load(library: Path | str, purpose: str) -> None:
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise UnsupportedError(f"target 'vulkan' needs {purpose}: {error}; {_ADVICE}") from None


def _append(variable: str, path: Path) -> None:
    entries = [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
    if str(path) not in entries:
        os.environ[variable] = os.pathsep.join([*entries, str(path)])
