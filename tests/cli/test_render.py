import json
from pathlib import Path

from gmh_jax.cli import render

FORMATS_DIRECTORY = Path(__file__).parents[1] / "runs/formats"


def test_format_metrics_shows_mean_rank(reasoner):
    metrics = reasoner.result["valid"]
    header, tail_row, *_ = render.format_metrics(metrics).splitlines()
    cells = dict(zip(header.split(), tail_row.split(), strict=True))
    assert cells["mean_rank"] == f"{metrics['tail']['mean_rank']:.1f}"


def test_format_training_accepts_stored_result_without_mean_rank():
    result = json.loads((FORMATS_DIRECTORY / "1-gmh/result.json").read_text())
    _, header, *_ = render.format_training(result).splitlines()
    assert header.split() == ["valid", "mrr", "hits@1", "hits@3", "hits@10", "count"]


def test_format_scores_marks_unreached_triple():
    values = dict.fromkeys(("score", "rank", "confidence", "conditional_confidence"))
    _, row = render.format_scores([{"head": "a", "relation": "r", "tail": "b", "known": False} | values]).splitlines()
    assert row.split(maxsplit=4) == ["-", "-", "-", "-", "(a, r, b)"]
