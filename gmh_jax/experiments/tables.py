"""Formats an experiment's results as Markdown tables."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from gmh_jax.experiments.catalogue import Analysis, Experiment
from gmh_jax.experiments.comparison import KeyPath, compute_error_overlap, compute_mean_and_deviation, compute_p_value
from gmh_jax.experiments.measurements import RunRecord
from gmh_jax.experiments.runner import Results

_COLUMNS: dict[str, KeyPath] = {
    "Tail MRR": ("metrics", "tail", "mrr"),
    "Tail Hits@1": ("metrics", "tail", "hits@1"),
    "Tail Hits@10": ("metrics", "tail", "hits@10"),
    "Both MRR": ("metrics", "both", "mrr"),
    "Minutes": ("minutes",),
}
_ANALYSIS_COLUMNS: dict[Analysis, dict[str, KeyPath]] = {
    "time": {"Training, ms a query": ("time", "training"), "Search, ms a query": ("time", "search")},
    "exploration": {
        "Distinct walks": ("exploration", "distinct"),
        "Walks that hit": ("exploration", "hit"),
        "False negatives": ("exploration", "false_negative"),
    },
}


def format_tables(experiment: Experiment, results: Results) -> str:
    """Returns the experiment's tables. A cell is the mean over the seeds, with the deviation if there are several."""
    tables = [_format_summary_table(experiment, results)]
    if "distance" in experiment.analyses:
        tables.append(_format_distance_table(results))
    if "overlap" in experiment.analyses:
        tables.append(_format_overlap_table(results))
    return "\n".join(tables)


def _format_summary_table(experiment: Experiment, results: Results) -> str:
    columns = dict(_COLUMNS)
    for analysis, analysis_columns in _ANALYSIS_COLUMNS.items():
        if analysis in experiment.analyses:
            columns |= analysis_columns
    baseline, rows = next(iter(results)), []
    for system, records in results.items():
        p_value = "" if system == baseline else f"{compute_p_value(records, results[baseline]):.2g}"
        rows.append([system, *(_format_cell(records, key_path) for key_path in columns.values()), p_value])
    return _format_table(["System", *columns, f"p against {baseline}"], rows)


def _format_distance_table(results: Results) -> str:
    groups = next(iter(results.values()))[0]["metrics"]["tail_by_distance"]
    headings = [f"{distance} ({metrics['count']})" for distance, metrics in groups.items()]
    rows = (
        [system, *(_format_cell(records, ("metrics", "tail_by_distance", distance, "mrr")) for distance in groups)]
        for system, records in results.items()
    )
    return _format_table(["Tail MRR by distance (facts)", *headings], rows)


def _format_overlap_table(results: Results) -> str:
    rows = (
        [first, second, *(f"{fraction:.3f}" for fraction in compute_error_overlap(results[first], results[second]))]
        for first, second in itertools.combinations(results, 2)
    )
    return _format_table(["Top-1 errors of A", "and B", "A alone", "Both", "B alone"], rows)


def _format_cell(records: Sequence[RunRecord], key_path: KeyPath) -> str:
    mean, deviation = compute_mean_and_deviation(records, key_path)
    if np.isnan(mean):
        return ""
    return f"{mean:.3f}" if np.isnan(deviation) else f"{mean:.3f} ± {deviation:.3f}"


def _format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))
