"""The README's picture of a race."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw_race(out: Path, title: str, runs: list[tuple[str, float, float, float]]) -> None:
    """Each run is a name, seconds, peak MiB and gap. The first is fitonce's."""
    names, seconds, peaks, gaps = zip(*runs, strict=True)
    labels = [f"{name}\ngap {gap:.1g}" for name, gap in zip(names, gaps, strict=True)]
    colours = ["#0b6fb8"] + ["0.65"] * (len(runs) - 1)
    with rc_context({"svg.hashsalt": "fitonce", "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(8, 1.1 + 0.5 * len(runs)), layout="constrained")
        figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
        panels = ("Seconds, reading included", seconds), ("Peak memory in GiB", [peak / 1024 for peak in peaks])
        for axes, (measure, values) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
            axes.bar_label(axes.barh(labels, values, color=colours), fmt="%.1f", padding=3)
            axes.set(xlabel=measure, xlim=(0, 1.15 * max(values)), ylim=(len(runs) - 0.4, -0.6))
        figure.savefig(out, metadata={"Date": None, "Creator": None} if out.suffix == ".svg" else None)
