"""Quantizes a model's weights with ONNX Runtime: quantize_weights.py dynamic|4bit SOURCE FILE.

The 4-bit quantizer needs onnx_ir, so this runs in Optimum's environment, without Plait.
"""

import sys

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def quantize_weights(form: str, source: str, destination: str) -> None:
    if form == "dynamic":
        quantization.quantize_dynamic(source, destination, weight_type=quantization.QuantType.QInt8)
        return
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    quantizer.model.save_model_to_file(destination, use_external_data_format=False)


if __name__ == "__main__":
    quantize_weights(*sys.argv[1:])
