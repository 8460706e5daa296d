"""From plain ONNX files to a certified release, without PyTorch."""
