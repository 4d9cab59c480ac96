"""Writing a model as an ONNX file, and checking that file."""
