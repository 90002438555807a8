"""Small modules, and comparing results with eager PyTorch's."""

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


class Tagger(nn.Module):
    def __init__(self, cell=nn.LSTM, **options):
        super().__init__()
        self.layers = cell(8, 16, batch_first=True, **options)
        self.head = nn.LazyLinear(5)
        self(torch.zeros(1, 2, 8))

    def forward(self, x):
        return self.head(self.layers(x)[0])


class Smoother(nn.Module):
    """It changes a buffer that does not start as zeros, and one that it only writes."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Linear(4, 4)
        self.register_buffer("mean", torch.arange(4.0))
        self.register_buffer("last", torch.zeros(4))

    def forward(self, x):
        self.mean.mul_(0.5).add_(self.scale(x))
        self.last.copy_(x)
        return self.mean * 2


def convolutional():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(16, 10),
    )
    model(torch.randn(4, 3, 12, 12))  # The normalization learns its statistics.
    return model.eval()


def dense():
    return nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 3)).eval()


def assert_agree(actual, expected, tolerance=1e-5):
    actual, expected = pytree.tree_leaves(actual), pytree.tree_leaves(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        ours = torch.from_numpy(ours) if isinstance(ours, np.ndarray) else ours
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=True)
