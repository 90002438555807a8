"""The models of the PyTorch benchmark, each with the inputs of one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
from torch import nn


class Case(NamedTuple):
    model: nn.Module
    calls: list[tuple[torch.Tensor, ...]]
    dynamic_shapes: Any = None


def _vision(name: str) -> Case:
    """The weights are random, and are given the scale that trained ones have."""
    model = torchvision.models.get_model(name)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, nn.Linear):
            layer.reset_parameters()  # ViT's last starts as zeros, which would hide any error.
    model(torch.randn(2, 3, 224, 224))
    return Case(model.eval(), [(torch.randn(1, 3, 224, 224),)])


def _minilm() -> Case:
    from transformers import AutoModel  # It is slow to import.

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    calls = [
        (torch.randint(1000, 30000, (1, length)), torch.ones(1, length, dtype=torch.int64))
        for length in (64, 9, 23, 128, 200)
    ]
    length = {1: torch.export.Dim("length", max=512)}
    return Case(model.eval(), calls, (length, length))


class _Tagger(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(10000, 128)
        self.layers = nn.LSTM(128, 256, num_layers=2, batch_first=True)
        self.tags = nn.Linear(256, 50)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.tags(self.layers(self.words(tokens))[0]).log_softmax(-1)


CASES: dict[str, Callable[[], Case]] = {
    **{name: partial(_vision, name) for name in ("resnet18", "mobilenet_v3_large", "vit_b_32")},
    "minilm": _minilm,
    "lstm": lambda: Case(_Tagger().eval(), [(torch.randint(10000, (1, 50)),)]),
}


def case_named(name: str) -> Case:
    """Any of torchvision's classifiers will do too."""
    torch.manual_seed(0)
    return CASES.get(name, partial(_vision, name))()
