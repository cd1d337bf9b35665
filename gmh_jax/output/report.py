"""The report: one HTML page without scripts or external resources."""

import dataclasses
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from gmh_jax.config import PRETRAINED, Settings
from gmh_jax.data.dataset import Dataset
from gmh_jax.output import charts, formatting
from gmh_jax.output.diagram import render_svg
from gmh_jax.output.formatting import Record

_CURVE_LABELS = {"valid_mrr": "validation MRR", "loss": "training loss"}
_STAGE_HEADINGS = {"scorer": "The embedding", "model": "The model"}


def render_report(
    *,
    data: Dataset,
    settings: Settings,
    history: Sequence[Record],
    result: Record | None,
    metrics: Record | None,
    rules: Sequence[Record] | None,
    examples: Sequence[Record],
) -> str:
    """Returns the HTML of a run's report.

    Args:
      data: the run's dataset.
      settings: the run's settings.
      history: the records of metrics.jsonl.
      result: the result of training, or None if the run is unfinished.
      metrics: from `Reasoner.evaluate` with calibration, or None without held-out facts.
      rules: from `Reasoner.rules`, or None for a model without paths.
      examples: proposed facts with their paths, and whether each is `held_out`.
    """
    template = _make_environment().get_template("report.html")
    return template.render(
        data=data,
        settings=dataclasses.asdict(settings),
        curves=_plot_learning_curves(history),
        result=result,
        is_pretrained=settings.preset == PRETRAINED,
        metrics=metrics,
        rules=rules,
        examples=examples,
    )


def _make_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gmh_jax.output", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "escape_control_characters": formatting.escape_control_characters,
        "get_display_label": formatting.get_display_label,
        "format_rule_chain": formatting.format_rule_chain,
        "format_percentage": formatting.format_percentage,
        "format_count": "{:,}".format,
        "render_svg": lambda fact: Markup(render_svg(fact)),
        "plot_reliability": lambda bins: Markup(charts.plot_reliability(bins)),
    }
    return environment


def _plot_learning_curves(history: Sequence[Record]) -> dict[str, list[Markup]]:
    """Returns the charts of each stage in `history`, by heading."""
    curves = {}
    for stage, heading in _STAGE_HEADINGS.items():
        if records := [record for record in history if record["stage"] == stage]:
            curves[heading] = [
                Markup(charts.plot_learning_curve(records, metric_name, label))
                for metric_name, label in _CURVE_LABELS.items()
                if metric_name in records[0]
            ]
    return curves
