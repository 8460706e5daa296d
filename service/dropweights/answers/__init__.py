"""From a graph's outputs to what callers get, for images and for series."""
