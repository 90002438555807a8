"""Builds Vulkan stubs into programs, and runs them on lavapipe under the validation layer."""

import contextlib
import io
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import plait
from conftest import give_up, require_tools
from emitted import WARNINGS
from plait._cli import main

PREFIX = Path(sys.prefix, "vulkan")
PROGRAMS = Path(__file__).with_name("vulkan_programs")
VALIDATION = "VK_LAYER_KHRONOS_validation"


def require_vulkan():
    require_tools("cc", "c++")
    if not (PREFIX / "bin/spirv-val").exists() or not find_spec("emulation_layer"):
        give_up("Vulkan's driver and layers are missing; ./dev test installs them with micromamba")


def without_vulkan_settings():
    return {name: value for name, value in os.environ.items() if not re.match("VK_|PLAIT_", name)}


def environment(**changes):
    """Only lavapipe, whatever else this machine has. A change to None removes a variable."""
    emulation = Path(find_spec("emulation_layer").origin).with_name("deploy")
    manifests = [prefix / "share/vulkan/explicit_layer.d" for prefix in (PREFIX, emulation)]
    variables = without_vulkan_settings() | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, [PREFIX / "lib", *emulation.glob("lib*")])),
        "VK_DRIVER_FILES": str(next(PREFIX.glob("share/vulkan/icd.d/lvp*.json"))),
        "VK_LAYER_PATH": os.pathsep.join(map(str, manifests)),
        "VK_LOADER_LAYERS_DISABLE": "~implicit~",
        "VK_LAYER_REPORT_FLAGS": "error,warn,perf,info",
        "VK_LAYER_CHECK_SHADERS_CACHING": "0",
        "PLAIT_VULKAN_LAYERS": VALIDATION,
    }
    return {name: str(value) for name, value in (variables | changes).items() if value is not None}


def complaints(done):
    """What the validation layer said, other than that it is active, which it must have said."""
    messages = [text for text in re.split(r"(?m)^(?=Validation )", done.stdout.decode()) if text]
    greetings = [text for text in messages if "Khronos Validation Layer Active" in text]
    assert greetings, done.stdout + done.stderr
    return [text for text in messages if text not in greetings]


def validate_modules(folder):
    modules = sorted(folder.glob("*.spv"))
    assert modules
    for module in modules:
        subprocess.run([PREFIX / "bin/spirv-val", "--target-env", "vulkan1.3", module], check=True)
    return modules


def report_of(model, folder):
    """What `plait explain` says of a path or an ONNX model."""
    if not isinstance(model, Path):
        (folder / "explained.onnx").write_bytes(model.SerializeToString())
        model = folder / "explained.onnx"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["explain", str(model), "--target", "vulkan", "--json"])
    return json.loads(output.getvalue())


class Stub:
    """A model, emitted as `net` and linked with one of vulkan_programs."""

    def __init__(self, model, folder, program="runner", flags=(), **options):
        self.folder = folder
        plait.emit(model, folder, target="vulkan", name="net", **options)
        self.modules = validate_modules(folder)
        self.program = folder / program
        sources = [PROGRAMS / f"{program}.c", *folder.glob("*.c"), *folder.glob("*.cpp")]
        command = ["cc", *WARNINGS, f"-I{folder}", "-isystem", PREFIX / "include", *sources]
        libraries = [*folder.glob("*.o"), *flags, "-lstdc++", "-ldl", "-lm"]
        subprocess.run([*command, *libraries, "-o", self.program], check=True)

    def launch(self, frames, *arguments, **variables):
        """Each frame is a list of inputs."""
        return subprocess.run(
            [self.program, self.folder, str(len(frames)), self.folder / "outputs", *arguments],
            input=b"".join(np.ascontiguousarray(x).tobytes() for frame in frames for x in frame),
            env=environment(**variables),
            capture_output=True,
            timeout=600,
        )

    def run(self, frames, like):
        """Each frame's outputs, which are shaped as those in `like`."""
        done = self.launch(frames)
        assert (done.returncode, done.stderr.decode()) == (0, "")
        assert not complaints(done), "".join(complaints(done))
        with (self.folder / "outputs").open("rb") as file:
            results = [
                [np.fromfile(file, y.dtype, y.size).reshape(y.shape) for y in like] for _ in frames
            ]
            assert not file.read()
        return results

    def instructions(self):
        """The TOSA operators of each module."""
        command = PREFIX / "bin/spirv-dis"
        listings = (subprocess.check_output([command, spv], text=True) for spv in self.modules)
        return [re.findall(r"OpExtInst %\w+ %\w+ (\w+)", listing) for listing in listings]
