"""The operators of ONNX Runtime's own domain. Their signatures are in signatures.py."""

from plait._onnx.microsoft import fused, grouped, qoperator, transformer

CONVERTERS = {
    f"com.microsoft.{name}": converter
    for family in (fused, grouped, qoperator, transformer)
    for name, converter in family.CONVERTERS.items()
}
