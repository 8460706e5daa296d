"""Rewriting an ONNX graph of one pass into the graph of all its passes."""
