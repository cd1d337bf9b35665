"""Measures `gmh query` on patterns with known answers. docs/queries.md has the protocol."""

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import gmh_jax as gmh
from gmh_jax.cli.commands import Command
from gmh_jax.cli.flags import EXECUTION, RUN, Flag
from gmh_jax.cli.main import launch_command
from gmh_jax.config import MAX_SEARCHES
from gmh_jax.data.readers.text import iterate_json_lines
lazy from gmh_jax.answers.patterns.links import PredictorLinks
lazy from gmh_jax.answers.patterns.solver import solve_pattern
lazy from gmh_jax.answers.queries import encode_patterns


def evaluate_patterns(flags: dict[str, Any]) -> None:
    """Prints the filtered MRR and the median seconds of each type of pattern, as JSON Lines."""
    records_by_type = defaultdict(list)
    for _, record in iterate_json_lines(Path(flags["queries"]).expanduser(), None):
        records_by_type[record["type"]].append(record)
    gmh.tune_process()
    reasoner = gmh.load(flags["run"], execution=flags["execution"])
    predictor = (reasoner.with_facts(flags["facts"]) if flags["facts"] else reasoner).predictor
    links, entity_ids = PredictorLinks(predictor, flags["max_searches"]), predictor.data.entity_ids
    for pattern_type, all_records in records_by_type.items():
        records, mrrs, seconds = all_records[: flags["max_patterns"]], [], []
        for record, root in zip(records, encode_patterns(predictor.data, records), strict=True):
            start_time = time.monotonic()
            probability = solve_pattern(root, links).probability
            seconds.append(time.monotonic() - start_time)
            known, answers = ([entity_ids[name] for name in record[key]] for key in ("known", "answers"))
            competitors = np.sort(np.delete(probability, known + answers))
            lower_count = sum(competitors.searchsorted(probability[answers], side) for side in ("left", "right")) / 2
            mrrs.append(np.mean(1 / (1 + len(competitors) - lower_count)))
        row = {"type": pattern_type, "count": len(records), "mrr": np.mean(mrrs), "seconds": np.median(seconds)}
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    script_flags = [
        RUN,
        Flag(
            "queries",
            str,
            "JSON Lines with `type`, `where`, the `known` answers and the missing `answers`.",
            required=True,
        ),
        Flag("facts", str, "A file of further known facts. Requires flow."),
        Flag("max_patterns", int, "Maximum number of patterns of each type.", default_help="all"),
        Flag("max_searches", int, "As for `gmh query`.", MAX_SEARCHES),
        EXECUTION,
    ]
    launch_command(Command(evaluate_patterns, script_flags))
