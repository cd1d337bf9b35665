"""Measures the precision and the calibration of `gmh complete` against held-out facts."""

import json
from typing import Any

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import EXECUTION, MAX_QUERIES, PRETRAINED_DATA, RUN, Flag
from gmh_jax.cli.main import launch_command
lazy from gmh_jax.answers.completion import measure_precision, rank_missing_facts
lazy from gmh_jax.answers.queries import encode_relations

_DEPTHS = (100, 1000, 5000)


def print_completion_metrics(flags: dict[str, Any]) -> None:
    """Completes the training graph, and prints the precision and calibration of the top 100, 1,000 and 5,000 facts."""
    gmh.tune_process()
    predictor = gmh.load(flags["run"], data=flags["data"], execution=flags["execution"]).trained
    predictor.data.get_split(flags["split"])  # Rejects an invalid split before the search.
    # The validation facts are removed from the ranking for `without_valid`, so it needs that many more rows.
    top_k = max(_DEPTHS) + len(predictor.data.valid)
    relations = encode_relations(predictor.data, None)
    ranking = rank_missing_facts(predictor, relations, top_k=top_k, max_queries=flags["max_queries"], progress=True)
    print(json.dumps(measure_precision(predictor.data, ranking, flags["split"], _DEPTHS)))


if __name__ == "__main__":
    split_flag = Flag("split", str, "The held-out facts to compare with.", "test")
    launch_command(Command(print_completion_metrics, [RUN, PRETRAINED_DATA, split_flag, MAX_QUERIES, EXECUTION]))
