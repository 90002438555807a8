"""Exports a torchvision network to ONNX, with seeded random weights: export.py NAME FILE.

This needs PyTorch, and not Plait, so it can run in an environment of its own.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import torchvision

SHAPE = (1, 3, 224, 224)
CALIBRATION_IMAGES = 4


def randomize_batch_norms(network: Any) -> None:
    """Gives each batch norm random parameters, and statistics near those of its actual input.

    With statistics that fit, activations stay near 1 at any depth. A random network amplifies
    rounding errors at each layer, unlike a trained one; positive biases keep most units in their
    linear range, which keeps that growth small enough to compare two runtimes.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in layers:
        layer.weight.uniform_(0.5, 1.0)
        layer.bias.uniform_(0.0, 1.0)
        layer.momentum = 1.0
    network.train()(torch.randn(CALIBRATION_IMAGES, *SHAPE[1:]))
    for layer in layers:
        layer.running_var *= torch.empty_like(layer.running_var).uniform_(0.9, 1.1)


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    network = torchvision.models.get_model(name, weights=None)
    with torch.no_grad():
        randomize_batch_norms(network)
    # The tracing exporter, without its folding, leaves batch norms for each runtime to fold.
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.onnx.export(
        network.eval(),
        (torch.randn(SHAPE),),
        str(path),
        input_names=["input"],
        output_names=["output"],
        opset_version=17,
        dynamo=False,
        do_constant_folding=False,
    )


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
