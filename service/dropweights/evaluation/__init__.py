"""Measuring a release on labelled images: its certified limits, metrics and reports."""
