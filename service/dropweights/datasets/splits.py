"""Groups of images, and splits that keep each group whole."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dropweights.datasets.examples import Example
from dropweights.uncertainty.measures import Indices

UNGROUPED = "\0"
"""Starts the name of a group that `merge_copies` made up."""


def group_indices(examples: Sequence[Example]) -> Indices:
    """A number per image, shared within a group. An ungrouped image is a group of its own."""
    numbers: dict[str | int, int] = {}
    keys = (example.group or row for row, example in enumerate(examples))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def merge_copies(examples: Sequence[Example], hashes: NDArray[np.uint64]) -> list[Example]:
    """Give every image a group, such that copies of one image never lie in two.

    `hashes` is [images], of their content. An ungrouped image's group is named after its hash,
    so that no split depends on the order of rows. The frames of one file share a group.
    """
    lowest: dict[Path, int] = {}
    for example, content in zip(examples, hashes.tolist(), strict=True):
        lowest[example.path] = min(content, lowest.get(example.path, content))
    named = [replace(it, group=it.group or f"{UNGROUPED}{lowest[it.path]}") for it in examples]
    groups, count = group_indices(named), len(named)
    contents = count + np.unique(hashes, return_inverse=True)[1]
    links = coo_array((np.ones(count), (groups, contents)), shape=(2 * count, 2 * count))
    component = connected_components(links, directed=False)[1][groups]
    names: dict[int, str | None] = {}
    for row in sorted(range(count), key=lambda row: str(named[row].group)):
        names.setdefault(component[row], named[row].group)
    return [replace(example, group=names[component[row]]) for row, example in enumerate(named)]


def split_groups(examples: Sequence[Example], shares: Sequence[float], seed: int) -> Indices:
    """Each image's part: `i` for the share `shares[i]` of groups, `len(shares)` for the rest.

    Every class is split in those shares, and keeps at least one group in the rest.
    """
    rows: dict[str, list[int]] = defaultdict(list)
    for row, example in enumerate(examples):
        rows[example.group or str(example.path)].append(row)
    strata = defaultdict(list)
    for group in sorted(rows, key=lambda group: _lot(seed, group)):
        strata[min(examples[row].label for row in rows[group])].append(group)

    parts = np.full(len(examples), len(shares), dtype=np.int64)
    for groups in strata.values():
        counts = [max(1, round(share * len(groups))) if share else 0 for share in shares]
        for group, part in zip(groups[:-1], np.repeat(range(len(shares)), counts), strict=False):
            parts[rows[group]] = part
    return parts


def _lot(seed: int, group: str) -> bytes:
    return hashlib.sha256(f"{seed}:{group}".encode()).digest()
