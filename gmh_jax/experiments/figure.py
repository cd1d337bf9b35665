"""Plots an experiment's results."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gmh_jax.experiments.catalogue import Experiment
from gmh_jax.experiments.comparison import KeyPath, compute_mean_and_deviation
from gmh_jax.experiments.runner import Results


def write_figure(experiment: Experiment, results: Results, path: Path) -> None:
    """Writes bar charts of the experiment's measurements to `path`, in the format of its suffix."""
    bar_charts: dict[str, KeyPath] = {f"tail MRR ({experiment.split})": ("metrics", "tail", "mrr")}
    if "time" in experiment.analyses:
        bar_charts["search, ms a query"] = ("time", "search")
    if "exploration" in experiment.analyses:
        bar_charts["distinct"] = ("exploration", "distinct")
        bar_charts["false negative"] = ("exploration", "false_negative")
    panel_count = len(bar_charts) + ("distance" in experiment.analyses)
    figure = Figure(figsize=(1.5 + 3.5 * panel_count, 1.6 + 0.3 * len(results)), layout="constrained")
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    for panel, (label, key_path) in zip(panels, bar_charts.items(), strict=False):
        means, deviations = np.array([compute_mean_and_deviation(records, key_path) for records in results.values()]).T
        panel.barh(list(results), means, xerr=np.nan_to_num(deviations))
        panel.set(xlabel=label, ylim=(len(results) - 0.5, -0.5))
        panel.tick_params(labelleft=panel is panels[0])
    if "distance" in experiment.analyses:
        _plot_mrr_by_distance(panels[-1], results)
    figure.savefig(path)


def _plot_mrr_by_distance(panel: Axes, results: Results) -> None:
    for system, records in results.items():
        distances = list(records[0]["metrics"]["tail_by_distance"])
        key_paths = [("metrics", "tail_by_distance", distance, "mrr") for distance in distances]
        means = [compute_mean_and_deviation(records, key_path)[0] for key_path in key_paths]
        panel.plot(distances, means, marker="o", label=system)
    panel.set(xlabel="distance", ylabel="tail MRR")
    panel.legend()
