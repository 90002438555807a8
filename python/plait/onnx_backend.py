"""Plait as a back end of ONNX, in the form that `onnx.backend.test` expects.

>>> outputs = plait.onnx_backend.run_model(model, [x])  # doctest: +SKIP

A model is compiled at its first run, and again for other shapes. If the values of an input decide
a shape, as those of Reshape's second do, it is also compiled again for other such values.
"""

from plait._backend import prepare, run_model, supports_device

__all__ = ["prepare", "run_model", "supports_device"]
