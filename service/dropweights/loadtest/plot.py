"""A run over time: each call's latency, and calls a second, by status."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dropweights.loadtest.sending import OK, Run


def draw(run: Run, path: Path) -> None:
    """The path's ending chooses the format."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    latencies, rates = figure.subplots(2, sharex=True)
    edges = np.linspace(0, run.seconds, int(np.clip(len(run.calls) // 10, 1, 40)) + 1)
    for status in sorted({call.status for call in run.calls}, key=lambda it: (it != OK, it)):
        due, latency = np.array([(c.due, c.latency) for c in run.calls if c.status == status]).T
        (dots,) = latencies.plot(due, 1000 * latency, ".", ms=2, rasterized=True)
        ended, _ = np.histogram(due + latency, edges)
        rates.stairs(ended / edges[1], edges, color=dots.get_color(), lw=1.5, label=status)
    latencies.set(yscale="log", ylabel="Latency in ms, at the time a call was due")
    rates.set(xlabel="Seconds", ylabel="Calls completed per second", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=130)
