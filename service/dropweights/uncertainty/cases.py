"""Independent cases from images that come in groups, such as a patient's slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dropweights.uncertainty.measures import Flags, Indices


@dataclass(frozen=True)
class Cases:
    """Each image's group, and a hash of its content that is its lot in every draw.

    No draw depends on the order of the images, or on any score.
    """

    groups: Indices
    lots: NDArray[np.uint64]

    def draw(self, among: Flags) -> Indices:
        """One image of each group that has any `among` them, in an order that is itself random."""
        rows = np.flatnonzero(among)
        rows = rows[np.argsort(self.lots[rows], kind="stable")]
        drawn = rows[np.unique(self.groups[rows], return_index=True)[1]]
        # The winning lots of large groups run low, so the order comes from their other bytes.
        return np.asarray(drawn[np.argsort(self.lots[drawn].byteswap(), kind="stable")])

    def thin(self, cases: Indices, strata: Sequence[tuple[Flags, float]]) -> Indices:
        """As many of `cases` as make a random sample of a population with other prevalences.

        Each stratum is a class's images and its share of that population; the other cases make
        up the rest. A class is drawn for one place after another, until one has no case left.
        """
        if not strata:
            return cases
        pools = [cases[members[cases]] for members, _ in strata]
        pools.append(cases[~np.isin(cases, np.concatenate(pools))])
        shares = np.array([share for _, share in strata])
        shares = np.append(shares, max(0, 1 - shares.sum()))
        random = np.random.default_rng(int(np.bitwise_xor.reduce(self.lots[cases])))
        wanted = random.choice(len(pools), len(cases), p=shares / shares.sum())
        taken = np.cumsum(wanted[:, None] == np.arange(len(pools)), axis=0)
        counts = taken[(taken <= [len(pool) for pool in pools]).all(axis=1)].max(axis=0, initial=0)
        return np.concatenate([pool[:count] for pool, count in zip(pools, counts, strict=True)])
