"""Exports a torchvision network to ONNX, with seeded random weights: export.py NAME FILE BATCH.

This needs PyTorch, and not Plait, so it can run in an environment of its own.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision

SHAPE = (1, 3, 224, 224)
DETECTOR_SHAPE = (1, 3, 320, 320)
CALIBRATION_IMAGES = 4


def randomize_batch_norms(network: Any, calibrate: Callable[[], object]) -> None:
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
    network.train()
    calibrate()
    for layer in layers:
        layer.running_var *= torch.empty_like(layer.running_var).uniform_(0.9, 1.1)


def _classifier(name: str) -> Any:
    network = torchvision.models.get_model(name, weights=None)
    randomize_batch_norms(network, lambda: network(torch.randn(CALIBRATION_IMAGES, *SHAPE[1:])))
    return network


def _detector() -> Any:
    """SSDlite with its NMS, and with PyTorch's default weights in its convolutions."""
    network = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()
    images = torch.rand(CALIBRATION_IMAGES, *DETECTOR_SHAPE[1:]) * 2 - 1
    # The whole network would ask for targets.
    randomize_batch_norms(network, lambda: network.head([*network.backbone(images).values()]))
    return network


def export(name: str, path: Path, batch: int) -> None:
    """A name that ends in _free leaves the height and the width free."""
    torch.manual_seed(0)
    with torch.no_grad():
        if name == "ssdlite":
            network, shape, outputs = _detector(), DETECTOR_SHAPE, ["boxes", "scores", "labels"]
        else:
            network, shape, outputs = _classifier(name.removesuffix("_free")), SHAPE, ["output"]
    # The tracing exporter, without its folding, leaves batch norms for each runtime to fold.
    warnings.simplefilter("ignore")
    network.requires_grad_(False)  # Or the trace would keep every activation of the batch.
    torch.onnx.export(
        network.eval(),
        (torch.rand(batch, *shape[1:]),),
        str(path),
        input_names=["input"],
        output_names=outputs,
        dynamic_axes={"input": {2: "height", 3: "width"}} if name.endswith("_free") else None,
        opset_version=17,
        dynamo=False,
        do_constant_folding=False,
    )


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
