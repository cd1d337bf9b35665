"""Each command's function and flags. JAX is imported only after the input has been checked."""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gmh_jax as gmh
from gmh_jax.cli import render
from gmh_jax.cli.flags import (
    DATA,
    DATA_GROUP,
    DISTRIBUTED_FLAGS,
    EXECUTION,
    EXECUTION_GROUP,
    FILE_FLAGS,
    GRAPH_FLAGS,
    JSON,
    LABELS,
    MAX_QUERIES,
    POLICY,
    PRETRAINED_DATA,
    READING,
    RUN,
    SCORER,
    Flag,
    FlagValues,
    assign_group,
    list_option_flags,
    select_options,
)
from gmh_jax.config import MAX_SEARCHES, PRETRAINED, SERVER_HOST, SERVER_PORT
from gmh_jax.errors import InputError
from gmh_jax.runtime.cpu import prefer_fast_compilation
lazy from gmh_jax.cli.demo import format_demo, train_demo
lazy from gmh_jax.data.readers.patterns import make_pattern
lazy from gmh_jax.defaults.resolve import validate_options
lazy from gmh_jax.runtime.distributed import initialise_distributed


class Command(NamedTuple):
    """A subcommand of `gmh`, or a script."""

    run: Callable[[FlagValues], None]  # Its docstring is the help text, of which `gmh --help` shows the first line.
    flags: list[Flag]


def run_demo(flags: FlagValues) -> None:
    """Trains GMH on a generated sports league, and shows a two-hop and a four-hop answer."""
    gmh.tune_process()
    _print_result(flags, train_demo(flags["out"], flags["seed"], flags["execution"]), format_demo)


def inspect_data(flags: FlagValues) -> None:
    """Shows what is read from the data: its layout, counts, degrees, leaks and hop distances."""
    _print_result(flags, gmh.inspect(read_data(flags)), render.format_summary)


def train_model(flags: FlagValues) -> None:
    """Trains a model, its scorer included, into a run directory. Repeating the command resumes the run.

    Only --data and --out are required. The walkers are gmh, multihop and minerva; the scorers are the embedding
    models transe, distmult, complex and conve. A default "from the graph" is computed from the graph's statistics and
    --max_minutes; run.json in the run directory records the result. --preset=paper, --scorer=none and
    --aggregator=product change some of the defaults below.
    """
    start_time = time.monotonic()
    options = validate_options(select_options(flags))
    data = read_data(flags)
    options |= _select_flags(flags, "out", "scorer", "execution", "tensorboard")
    options |= _select_file_flags(flags, "verdicts")
    gmh.tune_process(preallocate=True)
    _connect_processes(flags)
    reasoner = gmh.train(data, start_time=start_time, **options)
    _print_result(flags, reasoner.result, render.format_training)


def evaluate_run(flags: FlagValues) -> None:
    """Prints filtered metrics on held-out facts."""
    gmh.tune_process()
    _connect_processes(flags)
    options = _select_flags(flags, "split", "data", "calibration", "policy", "execution")
    options |= _select_flags(flags, *(flag.name for flag in FILE_FLAGS + GRAPH_FLAGS))
    _print_result(flags, gmh.evaluate(flags["run"], **options), render.format_metrics)


def predict_answers(flags: FlagValues) -> None:
    """Ranks new tails or heads, with their confidences and supporting paths."""
    query = (flags["head"], flags["relation"], flags["tail"])
    has_single_query = query != (None, None, None)
    if has_single_query == (flags["queries"] is not None):
        raise InputError("Give either --relation with one of --head and --tail, or --queries=FILE.")
    options = _select_flags(flags, "top_k", "paths", "include_known", "types")
    options |= _select_file_flags(flags, "queries", "candidates")
    queries = options.pop("queries", [query])
    if has_single_query and flags["run"] == PRETRAINED:
        prefer_fast_compilation()
    for result in _load_reasoner(flags).predict_many(queries, **options):
        _print_result(flags, result, partial(render.format_prediction, show_paths=flags["paths"] > 0))


def match_patterns(flags: FlagValues) -> None:
    """Finds the entities that satisfy several conditions, by known and predicted facts together."""
    pattern = _select_flags(flags, "where", "where_not", "select")
    if ("where" not in pattern) if flags["queries"] is None else pattern:
        raise InputError("Give either --where, with any --where_not and --select, or --queries=FILE.")
    options = _select_flags(flags, "top_k", "paths", "include_known", "max_searches")
    options |= _select_file_flags(flags, "queries")
    queries = options.pop("queries", None) or make_pattern(flags["where"], flags["where_not"], flags["select"])
    for result in _load_reasoner(flags).query_many(queries, **options):
        _print_result(flags, result, partial(render.format_pattern_answers, show_paths=flags["paths"] > 0))


def score_triples(flags: FlagValues) -> None:
    """Gives the score, rank and confidence of each triple in a file."""
    options = _select_flags(flags, "out", "overwrite") | _select_file_flags(flags, "triples")
    scores = _load_reasoner(flags).score(**options)
    if flags["out"]:
        _print_result(flags, {"out": flags["out"], "facts": len(scores)}, render.format_written_output)
    elif flags["json"]:
        for score in scores:
            print(json.dumps(score))
    else:
        print(render.format_scores(scores))


def explain_fact(flags: FlagValues) -> None:
    """Shows the paths that support one fact, and its confidence."""
    options = _select_flags(flags, "head", "relation", "tail", "paths", "out", "overwrite")
    if flags["run"] == PRETRAINED:
        prefer_fast_compilation()
    result = _load_reasoner(flags).explain(**options)
    _print_result(flags, result, partial(render.format_explanation, show_paths=flags["paths"] > 0))


def complete_graph(flags: FlagValues) -> None:
    """Writes the most probable missing facts of the whole graph, with their confidences and best paths."""
    options = _select_flags(flags, "out", "relations", "top_k", "min_confidence", "max_queries", "overwrite")
    options |= _select_flags(flags, "head", "tail", "head_types", "tail_types", "paths")
    options |= _select_file_flags(flags, "candidates")
    facts = _load_reasoner(flags).complete(**options)
    _print_result(flags, {"out": flags["out"], "facts": len(facts)}, render.format_written_output)


def list_rules(flags: FlagValues) -> None:
    """Lists the relation chains that support the answers, with their support and precision in the graph."""
    result = _load_reasoner(flags).rules(**_select_flags(flags, "relations", "top_k"))
    _print_result(flags, result, render.format_rules)


def write_report(flags: FlagValues) -> None:
    """Writes one offline HTML page about a run: accuracy, examples, rules and learning curves."""
    _load_reasoner(flags).report(**_select_flags(flags, "out", "split", "overwrite"))
    _print_result(flags, {"out": flags["out"]}, render.format_written_output)


def export_embeddings(flags: FlagValues) -> None:
    """Writes the entity and relation embeddings of a run as Parquet files."""
    result = _load_reasoner(flags).export(**_select_flags(flags, "out", "overwrite"))
    _print_result(flags, result, render.format_export)


def serve_model(flags: FlagValues) -> None:
    """Serves a page for asking and reviewing, and a JSON API. Requires gmh-jax[serve]."""
    options = _select_flags(flags, "host", "port", "token", "allowed_hosts") | _select_file_flags(flags, "verdicts")
    gmh.serve(_load_reasoner(flags | {"verdicts": None}), **options)


def read_data(flags: FlagValues) -> gmh.Dataset:
    """Loads --data under the READING flags."""
    return gmh.load_dataset(flags["data"], **_select_flags(flags, *(flag.name for flag in READING)))


def _connect_processes(flags: FlagValues) -> None:
    """Initialises multi-process JAX if any of DISTRIBUTED_FLAGS is set."""
    values = [flags[flag.name] for flag in DISTRIBUTED_FLAGS]
    if all(value is None for value in values):
        return
    address, process_count, process_id = values
    if None in values or not re.fullmatch(r".+:\d+", address) or not 0 <= process_id < process_count:
        raise InputError("Give all of --coordinator=HOST:PORT, --processes=N and --process_id, from 0 to N - 1.")
    # The CPU collectives log their connections to file descriptor 1, but stdout must contain only the result.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors)
    os.dup2(2, 1)
    initialise_distributed(address, process_count, process_id)


def _load_reasoner(flags: FlagValues) -> gmh.Reasoner:
    """Opens --run, and applies those of --labels, --facts, --verdicts and the path flags that are set."""
    gmh.tune_process()
    options = _select_flags(flags, "policy", "execution", "columns", "delimiter", *(flag.name for flag in GRAPH_FLAGS))
    options |= _select_file_flags(flags, "data", "labels")
    reasoner = gmh.load(flags["run"], **options)
    if flags.get("facts"):
        reasoner = reasoner.with_facts(flags["facts"], flags["encoding"])
    if flags.get("verdicts"):
        reasoner = reasoner.with_verdicts(flags["verdicts"], flags["encoding"])
    if any(flags.get(flag.name) for flag in _PATH_FLAGS):
        reasoner = reasoner.with_path_relations(flags["path_relations"], flags["exclude_path_relations"])
    return reasoner


def _select_flags(flags: FlagValues, *names: str) -> FlagValues:
    """Returns those of the flags `names` that are not None."""
    return {name: flags[name] for name in names if flags[name] is not None}


def _select_file_flags(flags: FlagValues, *names: str) -> FlagValues:
    """Returns those of the flags `names` that are set and, if there are any, --encoding."""
    file_flags = _select_flags(flags, *names)
    return file_flags | _select_flags(flags, "encoding") if file_flags else {}


def _print_result(flags: FlagValues, result: Any, format_text: Callable[[Any], str]) -> None:
    """Prints `result` as JSON or as text. Of several processes, only process 0 prints."""
    if not flags.get("process_id"):
        print(json.dumps(result) if flags["json"] else format_text(result))


_FACTS = Flag("facts", str, "A file of additional facts for the graph, which may name new entities. Requires flow.")
_VERDICTS = Flag(
    "verdicts",
    str,
    "A file with the columns head, relation, tail and verdict. Facts marked accept are known, and those marked reject"
    " are never proposed.",
)
_PATHS = Flag("paths", int, "Maximum number of paths per answer.", 3)
_PATH_FLAGS = [
    Flag("path_relations", str, "The only relations that paths may use, comma-separated.", default_help="all"),
    Flag("exclude_path_relations", str, "Relations that paths may not use, comma-separated."),
]
_RELATIONS = Flag("relations", str, "The relations to include, comma-separated.", default_help="all")
_OVERWRITE = Flag("overwrite", bool, "Replace --out if it exists.", False)
_TENSORBOARD = Flag(
    "tensorboard",
    str,
    "Also write the training metrics as TensorBoard event files to this directory. Requires gmh-jax[tensorboard].",
)
_REASONER_FLAGS = [PRETRAINED_DATA, *FILE_FLAGS, *GRAPH_FLAGS, LABELS, POLICY, EXECUTION, JSON]

COMMANDS = {
    "demo": Command(
        run_demo,
        [
            Flag("out", str, "The run directory to write.", default_help="a temporary directory"),
            Flag("seed", int, "Seed of the graph and the training.", 0),
            EXECUTION,
            JSON,
        ],
    ),
    "inspect": Command(inspect_data, [DATA, *READING, JSON]),
    "train": Command(
        train_model,
        [
            DATA,
            Flag("out", str, "The run directory to write.", required=True),
            *list_option_flags(),
            SCORER,
            JSON,
            *assign_group(DATA_GROUP, [*READING, _VERDICTS]),
            *assign_group(EXECUTION_GROUP, [_TENSORBOARD, EXECUTION, *DISTRIBUTED_FLAGS]),
        ],
    ),
    "evaluate": Command(
        evaluate_run,
        [
            RUN,
            Flag("split", str, "The held-out split: a file of the data directory, without its suffix.", "test"),
            Flag("data", str, "The data to evaluate on. Only flow accepts another graph.", default_help="the run's"),
            *FILE_FLAGS,
            *GRAPH_FLAGS,
            Flag("calibration", bool, "Also measure the calibration of the top answers' confidences.", False),
            POLICY,
            EXECUTION,
            *DISTRIBUTED_FLAGS,
            JSON,
        ],
    ),
    "predict": Command(
        predict_answers,
        [
            RUN,
            Flag("head", str, "The head of a tail query, by name or label."),
            Flag("relation", str, "The query's relation."),
            Flag("tail", str, "The tail of a head query, by name or label."),
            Flag("queries", str, "A file of queries: head, relation and tail, with ? for the unknown entity."),
            Flag("candidates", str, "A file of the entities that may be answers, one per line."),
            Flag("types", str, "The types that an answer may have, comma-separated."),
            _FACTS,
            _VERDICTS,
            *_PATH_FLAGS,
            Flag("top_k", int, "Maximum number of answers per query.", 10),
            _PATHS,
            Flag("include_known", bool, "Also list answers that are already known.", False),
            *_REASONER_FLAGS,
        ],
    ),
    "query": Command(
        match_patterns,
        [
            RUN,
            Flag("where", list, "A condition as one CSV row, such as '?x,treats,asthma'. Repeat it for several."),
            Flag("where_not", list, "A condition that must not hold. Repeat it for several."),
            Flag("select", str, "The variable to find.", default_help="the only one, or ?x"),
            Flag("queries", str, "A JSON Lines file of objects with `where`, and any `where_not` and `select`."),
            _FACTS,
            _VERDICTS,
            *_PATH_FLAGS,
            Flag("top_k", int, "Maximum number of answers per pattern.", 10),
            Flag("paths", int, "Maximum number of paths per predicted fact.", 1),
            Flag("include_known", bool, "List the answers that need no predicted fact.", True),
            Flag("max_searches", int, "Per condition, the most entities to predict facts from.", MAX_SEARCHES),
            *_REASONER_FLAGS,
        ],
    ),
    "score": Command(
        score_triples,
        [
            RUN,
            Flag("triples", str, "A file of triples: head, relation and tail, by name or label.", required=True),
            Flag("out", str, "The .csv, .tsv, .xlsx or .parquet file to write.", default_help="print on stdout"),
            _OVERWRITE,
            _FACTS,
            _VERDICTS,
            *_PATH_FLAGS,
            *_REASONER_FLAGS,
        ],
    ),
    "explain": Command(
        explain_fact,
        [
            RUN,
            *(
                Flag(role, str, f"The fact's {role}, by name or label.", required=True)
                for role in ("head", "relation", "tail")
            ),
            _PATHS,
            Flag("out", str, "Also write a diagram of the paths to this .svg or .dot file."),
            _OVERWRITE,
            _FACTS,
            _VERDICTS,
            *_PATH_FLAGS,
            *_REASONER_FLAGS,
        ],
    ),
    "complete": Command(
        complete_graph,
        [
            RUN,
            Flag("out", str, "The .csv, .tsv, .xlsx or .parquet file to write.", required=True),
            _OVERWRITE,
            _RELATIONS,
            *(Flag(end, str, f"The {end} of every fact, by name or label.") for end in ("head", "tail")),
            *(
                Flag(f"{end}_types", str, f"The types that a {end} may have, comma-separated.")
                for end in ("head", "tail")
            ),
            Flag("candidates", str, "A file of entities, one per line. Every fact has one of them at either end."),
            Flag("top_k", int, "Maximum number of facts to write.", 1000),
            Flag("paths", int, "Maximum number of paths per fact.", 1),
            Flag("min_confidence", float, "Minimum confidence of a written fact, from 0 to 1.", 0.0),
            MAX_QUERIES,
            _FACTS,
            _VERDICTS,
            *_PATH_FLAGS,
            *_REASONER_FLAGS,
        ],
    ),
    "serve": Command(
        serve_model,
        [
            RUN,
            Flag("verdicts", str, "The .csv or .tsv file in which verdicts are recorded. It is created if necessary."),
            Flag("port", int, "The port to listen on; 0 for any free one.", SERVER_PORT),
            Flag("host", str, "The address to listen on. Any but a loopback address requires a token.", SERVER_HOST),
            Flag(
                "token",
                str,
                "The secret that API requests must send. Other users can see flags.",
                default_help="$GMH_TOKEN",
            ),
            Flag("allowed_hosts", str, "Further names by which clients reach this server, comma-separated."),
            _FACTS,
            *_PATH_FLAGS,
            *(flag for flag in _REASONER_FLAGS if flag != JSON),
        ],
    ),
    "rules": Command(
        list_rules,
        [RUN, _RELATIONS, Flag("top_k", int, "Maximum number of chains per relation.", 3), *_REASONER_FLAGS],
    ),
    "report": Command(
        write_report,
        [
            RUN,
            Flag("out", str, "The .html file to write.", required=True),
            _OVERWRITE,
            Flag("split", str, "The held-out split to evaluate.", default_help="test, or valid if there is none"),
            *_REASONER_FLAGS,
        ],
    ),
    "export": Command(
        export_embeddings,
        [
            RUN,
            Flag("out", str, "The directory for entities.parquet and relations.parquet.", required=True),
            Flag("overwrite", bool, "Replace the files of an earlier export in --out.", False),
            *_REASONER_FLAGS,
        ],
    ),
}
