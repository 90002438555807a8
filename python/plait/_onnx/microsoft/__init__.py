"""The operators of ONNX Runtime's own domain. Their signatures are in signatures.py."""

from plait._onnx.microsoft import blocks, fused, grouped, qoperator, transformer

CONVERTERS = {
    f"com.microsoft.{name}": converter
    for family in (blocks, fused, grouped, qoperator, transformer)
    for name, converter in family.CONVERTERS.items()
}
