"""The operators of ONNX Runtime's own domain. Their signatures are in schemas.py."""

from plait._onnx.microsoft import fused, qoperator

CONVERTERS = {
    f"com.microsoft.{name}": converter
    for name, converter in (fused.CONVERTERS | qoperator.CONVERTERS).items()
}
