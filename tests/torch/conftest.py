"""These tests run in the environment that has PyTorch, and compare with its eager mode."""

import os

import pytest
import torch

from plait import _core

os.environ["PLAIT_VERIFY_PASSES"] = "1"


@pytest.fixture(autouse=True)
def afresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def compilations(monkeypatch):
    """Gains an entry for each program of a model that is compiled."""
    programs, original = [], _core.Module.__init__

    def counting(self, graph, options):
        original(self, graph, options)
        if [port[0] for port in self.inputs()] != ["words"]:
            programs.append(self)

    monkeypatch.setattr(_core.Module, "__init__", counting)
    return programs
