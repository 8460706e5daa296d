"""Lowering a graph's precision to fp16 or int8."""
