"""Labelled data: manifests, class folders, label maps and splits."""
