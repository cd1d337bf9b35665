"""The report's charts, as SVG. They contain no name from the data, so they need no escaping."""

import io
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gmh_jax.output.formatting import Record


def plot_learning_curve(history: Sequence[Record], metric_name: str, y_label: str) -> str:
    """Plots `metric_name` by epoch. `history` holds one stage's records from metrics.jsonl."""
    axes = _make_axes("epochs", y_label)
    axes.plot([record["epoch"] for record in history], [record[metric_name] for record in history], marker="o")
    axes.set_xlim(left=0)
    return _render_axes(axes)


def plot_reliability(bins: Sequence[Record]) -> str:
    """Plots the accuracy of each calibration bin against its mean confidence. Marker areas follow the counts."""
    axes = _make_axes("conditional confidence", "fraction correct")
    axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
    max_count = max(row["count"] for row in bins)
    marker_sizes = [8 + 120 * row["count"] / max_count for row in bins]
    axes.scatter([row["confidence"] for row in bins], [row["right"] for row in bins], marker_sizes, zorder=3)
    return _render_axes(axes)


def _make_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.4, 2.9), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _render_axes(axes: Axes) -> str:
    """Returns a deterministic <svg> element, without the XML prolog."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gmh"}):
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = buffer.getvalue()
    return document[document.index("<svg") :]
