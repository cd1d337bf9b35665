"""The text output of the commands. Each public function takes the result that --json would print."""

from collections.abc import Mapping, Sequence

from gmh_jax.output.formatting import (
    TRIPLE_KEYS,
    Record,
    escape_control_characters,
    format_attributes,
    format_label_with_name,
    format_missing_path,
    format_path,
    format_percentage,
    format_rule_chain,
    format_status,
    get_answer_steps,
    get_display_label,
)
lazy from gmh_jax.data.analysis.summary import SKIP_REASONS

_METRIC_FORMATS = {
    "mrr": (9, ".4f"),
    "hits@1": (9, ".4f"),
    "hits@3": (9, ".4f"),
    "hits@10": (9, ".4f"),
    "mean_rank": (11, ".1f"),
    "count": (9, "d"),
}
"""The width and the format specification of each column of the metrics table."""
_LISTED_RELATION_COUNT = 10
"""The summary lists this many of the most frequent relations, and as many of the rarest."""


def format_summary(result: Record) -> str:
    """Returns the output of `gmh inspect`."""
    overview = [f"{name:<11}{value}" for name, value in _build_overview(result).items()]
    sections = [overview, _format_distances(result), _format_relation_counts(result["by_relation"])]
    return "\n\n".join("\n".join(lines) for lines in sections)


def format_metrics(result: Record) -> str:
    """Returns the output of `gmh evaluate`."""
    # The stored results of older runs have no mean rank.
    columns = {name: column_format for name, column_format in _METRIC_FORMATS.items() if name in result["both"]}
    header = "".join(f"{name:>{width}}" for name, (width, _) in columns.items())
    lines = [f"{escape_control_characters(result['split']):<22}{header}"]
    for row_name, row in _list_metric_rows(result):
        cells = "".join(f"{row[name]:>{width}{specification}}" for name, (width, specification) in columns.items())
        lines.append(f"{row_name:<22}{cells}")
    lines.append(f"{result['reached']:.1%} of the answers were reached.")
    if result["unseen"]:
        lines.append(f"{result['unseen']} facts have a name that the training graph lacks, and count as misses.")
    if calibration := result.get("calibration"):
        lines.append(
            f"Top answers have a mean conditional confidence of {calibration['confidence']:.1%}, and"
            f" {calibration['right']:.1%} are correct. The calibration error is {calibration['error']:.3f}."
        )
    return "\n".join(lines)


def format_training(result: Record) -> str:
    """Returns the output of `gmh train`."""
    query_count = result["train_queries"]
    lines = [f"Trained {result['model']} on {query_count:,} queries in {result['train_seconds']:.1f} s of updates."]
    if result["valid"]:
        lines.append(format_metrics(result["valid"]))
    else:
        lines.append("Without validation facts, accuracy and confidences could not be measured.")
    if result.get("stopped_by_budget"):
        lines.append(
            f"--max_minutes ended training after {result['epochs']:.3g} epochs."
            " The same command with a larger budget continues it."
        )
    return "\n".join(lines)


def format_prediction(result: Record, show_paths: bool = True) -> str:
    """Returns the output of `gmh predict` for one query."""
    start_key = "tail" if result["head"] is None else "head"
    lines = [_format_triple(result)]
    for rank, answer in enumerate(result["answers"], start=1):
        details = _format_confidences(answer) + ("" if answer["score"] is None else f", score {answer['score']:.3f}")
        details += f", {escape_control_characters(answer['type'])}" if answer.get("type") else ""
        lines.append(f"{rank:>3}. {format_label_with_name(answer, 'entity')}  ({details})")
        if show_paths and answer["score"] is not None:
            lines += _format_paths(result, start_key, answer)
    if not result["answers"]:
        lines.append("     No new answer was found.")
    return "\n".join(lines)


def format_pattern_answers(result: Record, show_paths: bool = True) -> str:
    """Returns the output of `gmh query` for one pattern."""
    lines = [escape_control_characters(result["select"])]
    for rank, answer in enumerate(result["answers"], start=1):
        status = format_status(answer)
        if answer["known"] and answer["confidence"] != 1:
            status += f", {format_status({**answer, 'known': False})} that no negated condition holds"
        lines.append(f"{rank:>3}. {format_label_with_name(answer, 'entity')}  ({status})")
        for fact in answer["evidence"]:
            lines.append(f"     {'not ' * fact['negated']}{_format_triple(fact)}  {format_status(fact)}")
            lines[-1] += escape_control_characters(format_attributes(fact.get("attributes", {})))
            if show_paths and not fact["known"] and not fact["negated"]:
                lines += _format_paths(fact, "head", fact)
    if not result["answers"]:
        lines.append("     No answer was found.")
    return "\n".join(lines)


def format_scores(scores: Sequence[Record]) -> str:
    """Returns the output of `gmh score` without --out: one row per triple, with "-" where the model gives no value."""
    lines = [f"{'score':>9}{'rank':>9}{'confidence':>12}{'conditional':>13}  triple"]
    for row in scores:
        score = "-" if row["score"] is None else f"{row['score']:.3f}"
        rank = "-" if row["rank"] is None else f"{row['rank']:,}"
        confidence, conditional_confidence = (
            "-" if row[key] is None else format_percentage(row[key]) for key in ("confidence", "conditional_confidence")
        )
        if row["known"]:
            confidence, conditional_confidence = "known", "-"
        lines.append(f"{score:>9}{rank:>9}{confidence:>12}{conditional_confidence:>13}  {_format_triple(row)}")
    return "\n".join(lines)


def format_explanation(result: Record, show_paths: bool = True) -> str:
    """Returns the output of `gmh explain`."""
    if result["score"] is None:
        ranking = "The model does not reach it"
    else:
        ranking = f"It has rank {result['rank']:,} among the new {result['asked']}s, and score {result['score']:.3f}"
    if result["known"]:
        ranking += " once it is hidden"
    lines = [f"{_format_triple(result)}  ({_format_confidences(result)})", f"     {ranking}."]
    if show_paths:
        lines += _format_paths(result, "head", result)
    return "\n".join(lines)


def format_rules(result: Record) -> str:
    """Returns the output of `gmh rules`."""
    if not result["rules"]:
        return "No top answer had a path."
    lines = [f"{'answers':>12}{'support':>10}{'precision':>11}  chain from the head X to the tail Y"]
    current_relation = None
    for rule in result["rules"]:
        if rule["relation"] != current_relation:
            current_relation = rule["relation"]
            lines.append(f"X -{get_display_label(rule, 'relation')}-> Y")
        precision = ("~" if rule["counted"] < 1 else "") + format_percentage(rule["precision"])
        answers = f"{rule['answers']:,} ({format_percentage(rule['share'])})"
        lines.append(f"{answers:>12}{rule['support']:>10,}{precision:>11}  {format_rule_chain(rule)}")
    if any(rule["counted"] < 1 for rule in result["rules"]):
        lines.append("~ counted from a sample of the heads")
    return "\n".join(lines)


def format_written_output(result: Record) -> str:
    """Returns the output of a command that writes --out."""
    return f"Wrote {result['facts']:,} facts to {result['out']}." if "facts" in result else f"Wrote {result['out']}."


def format_export(result: Record) -> str:
    """Returns the output of `gmh export`."""
    return f"Wrote {' and '.join(result['files'])} to {result['out']}."


def _build_overview(result: Record) -> dict[str, str]:
    """Returns the first section of the dataset summary, by row label."""
    degrees = result["degrees"]
    splits = _format_counts(result["splits"])
    if result["split_here"]:
        splits += f" ({' and '.join(result['split_here'])} held out here)"
    skipped_counts = {reason.replace("_", " "): result[reason] for reason in SKIP_REASONS if result[reason]}
    rows = {
        "Layout": escape_control_characters(result["layout"]),
        "Entities": f"{result['entities']:,}, of which {result['training_entities']:,} in training",
        "Relations": f"{result['relations']:,}",
        "Facts": f"{result['facts']:,}",
        "Splits": splits,
        "Labels": f"{result['labels']:,}",
        "Skipped": _format_counts(skipped_counts) or "nothing",
        "Degrees": f"mean {degrees['mean']:.1f}, median {degrees['median']:g},"
        f" 99% up to {degrees['p99']:.0f}, maximum {degrees['max']:,}",
        "Hubs": ", ".join(f"{get_display_label(hub, 'entity')} {hub['degree']:,}" for hub in degrees["hubs"]),
    }
    if result["types"]:
        rows["Types"] = _format_counts(result["types"])
    if result["attributes"]:
        rows["Attributes"] = escape_control_characters(", ".join(result["attributes"]))
    if inference := result["inference"]:
        split_sizes = {"graph" if name == "train" else name: size for name, size in inference["splits"].items()}
        rows["Inference"] = f"{inference['training_entities']:,} entities; {_format_counts(split_sizes)}"
    if result["distances"]:
        leaks = result["leaks"]
        rows |= {
            "Leaks": f"{leaks['removed_from_training']:,} held-out facts removed from training,"
            f" {leaks['in_valid_and_test']:,} in both valid and test",
            "Mirrored": f"{_format_counts(leaks['reversed_in_graph'])} (held out, with a mirror in the graph)",
            "Unseen": f"{_format_counts(result['unseen'])} (held out, with a name that training lacks)",
        }
    return rows


def _format_distances(result: Record) -> list[str]:
    if not result["distances"]:
        return ["No facts are held out, so none can be measured."]
    lines = ["Hops between the head and the tail of held-out facts"]
    for split, histogram in result["distances"].items():
        fact_count = sum(histogram.values())
        fractions = "  ".join(f"{hops}: {format_percentage(count / fact_count)}" for hops, count in histogram.items())
        sample_note = f" (a sample of {fact_count:,})" if fact_count < result["splits"][split] else ""
        lines.append(f"  {escape_control_characters(split):<8} {fractions}{sample_note}")
    return lines


def _format_relation_counts(relations: list[Record]) -> list[str]:
    lines = [f"{relation['facts']:>11,}  {get_display_label(relation, 'relation')}" for relation in relations]
    # The rarest relations are listed too, since a misspelt relation is among them.
    omitted_count = len(lines) - 2 * _LISTED_RELATION_COUNT
    if omitted_count > 1:
        ellipsis = f"{'...':>11}  {omitted_count:,} more, which --json lists"
        lines[_LISTED_RELATION_COUNT:-_LISTED_RELATION_COUNT] = [ellipsis]
    return ["Training facts by relation", *lines]


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{escape_control_characters(name)} {count:,}" for name, count in counts.items())


def _list_metric_rows(result: Record) -> list[tuple[str, Record]]:
    rows = [(direction, result[direction]) for direction in ("tail", "head", "both")]
    for hops, row in result["by_distance"].items():
        rows.append((f"both, distance {hops}" if hops.isdigit() else f"both, {hops}", row))
    by_mirror = result.get("by_mirror", {})  # Absent from the stored results of formats 1 to 4.
    rows += [(f"both, {name.replace('_', ' ')}", row) for name, row in by_mirror.items() if row["count"]]
    if unfused := result.get("alone"):
        rows += [(f"flow alone, {direction}", unfused[direction]) for direction in ("tail", "both")]
    if scorer := result.get("scorer"):
        rows += [(f"{scorer['model']} alone, {direction}", scorer[direction]) for direction in ("tail", "both")]
    if baseline := result.get("baseline"):  # Absent from the stored results of formats 1 to 7.
        rows += [(f"popularity, {direction}", baseline[direction]) for direction in ("tail", "both")]
    return rows


def _format_confidences(answer: Record) -> str:
    if answer["known"] or answer.get("rejected") or answer["confidence"] is None:
        return format_status(answer)
    return f"{format_status(answer)}, conditional {format_percentage(answer['conditional_confidence'])}"


def _format_triple(triple: Record) -> str:
    names = ("?" if triple[key] is None else format_label_with_name(triple, key) for key in TRIPLE_KEYS)
    return f"({', '.join(names)})"


def _format_paths(query: Record, start_key: str, answer: Record) -> list[str]:
    """Returns one line for each path of `answer`, starting at the entity `query[start_key]`."""
    start_label = get_display_label(query, start_key)
    paths = [format_path(start_label, steps) for steps in get_answer_steps(query[start_key], answer)]
    return [f"       {line}" for line in paths or [format_missing_path(answer)]]
