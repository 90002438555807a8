"""The ONNX importer: importer.py walks a model, and each operator is mapped onto plait.ops."""
