import re

import pytest

from gmh_jax.output.report import render_report


def remove_mean_rank(value):
    if not isinstance(value, dict):
        return value
    return {key: remove_mean_rank(item) for key, item in value.items() if key != "mean_rank"}


@pytest.mark.parametrize("has_mean_rank", [True, False])
def test_render_report_shows_mean_rank_if_present(reasoner, has_mean_rank):
    metrics = reasoner.result["valid"] | {"calibration": None}
    page = render_report(
        data=reasoner.data,
        settings=reasoner.settings,
        history=[],
        result=reasoner.result,
        metrics=metrics if has_mean_rank else remove_mean_rank(metrics),
        rules=None,
        examples=[],
    )
    header, tail_row, *_ = re.findall(r"<tr>(.*?)</tr>", page, re.DOTALL)
    cells = dict(zip(re.findall(r"<th>(.*?)</th>", header), re.findall(r"<td>(.*?)</td>", tail_row), strict=True))
    assert cells.get("Mean rank") == (f"{metrics['tail']['mean_rank']:.1f}" if has_mean_rank else None)
