"""From a PyTorch ensemble to an ONNX graph of all its passes."""
