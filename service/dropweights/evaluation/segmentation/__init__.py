"""Evaluating masks: overlap, objects, and the uncertainty of pixels."""
