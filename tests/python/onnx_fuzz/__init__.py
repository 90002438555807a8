"""Random ONNX graphs against unoptimized ONNX Runtime. docs/development.md has the outline."""
