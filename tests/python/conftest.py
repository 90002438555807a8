"""The fixtures that several test files share, and what to do when a tool or a model is missing."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TUTORIAL = ROOT / "docs" / "examples" / "accelerator"
# The tests run firmware as the benchmark does.
sys.path.append(str(ROOT / "bench"))
os.environ["PLAIT_VERIFY_PASSES"] = "1"


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=40, help="how many random graphs to test")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first")


def pytest_generate_tests(metafunc):
    first, count = map(metafunc.config.getoption, ("first_seed", "seeds"))
    if "graph_seed" in metafunc.fixturenames:
        metafunc.parametrize("graph_seed", range(first, first + count))


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_tools(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        give_up(f"{', '.join(missing)} not found; ./dev test installs them")


def torch_python():
    python = ROOT / ".venv" / "torch" / "bin" / "python"
    if not python.exists():
        give_up("PyTorch is missing; ./dev test installs it, with micromamba")
    return python


@pytest.fixture(scope="session")
def published_model():
    """Finds a model that is not part of the repository. No test downloads one."""
    from models import SOURCES, local_path

    def find(name):
        path = local_path(name)
        if not path.exists():
            advice = "./dev models downloads it" if name in SOURCES else "it is not published"
            give_up(f"{name} is missing; {advice}")
        return path

    return find


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The tutorial's description, beside a toy.c that traces its calls."""
    folder = tmp_path_factory.mktemp("toy")
    for name in ("toy.py", "toy.h"):
        shutil.copy(TUTORIAL / name, folder)
    counted = Path(__file__).with_name("accelerator_models") / "counted_toy.c"
    (folder / "toy.c").write_text(f'#include "{counted}"\n')
    return folder / "toy.py"


@pytest.fixture
def compilations(monkeypatch):
    """Gains an entry for each program that is compiled."""
    from plait import _core

    programs, original = [], _core.Module.__init__

    def counting(self, graph, options):
        original(self, graph, options)
        programs.append(self)

    monkeypatch.setattr(_core.Module, "__init__", counting)
    return programs
