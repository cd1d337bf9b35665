"""`gmh demo`: training, evaluation and prediction on a generated graph."""

from typing import Any, TypedDict

import gmh_jax as gmh
from gmh_jax.cli import render
from gmh_jax.data.dataset import make_dataset
from gmh_jax.data.league import generate_league
from gmh_jax.defaults.resolve import validate_options
from gmh_jax.output.formatting import Record

# Sized for a minute on a laptop, compilation included.
_TRAINING_OPTIONS: dict[str, Any] = {
    "hops": 4,
    "dim": 32,
    "beam": 32,
    "readout": False,
    "batch_size": 64,
    "epochs": 30,
    "learning_rate": 0.01,
    "validations": 4,
    "scorer_validations": 1,
}


class DemoResult(TypedDict):
    """The output of `gmh demo --json`."""

    synthetic: bool
    entities: int
    facts: int
    test: Record  # The metrics on the test split.
    examples: list[Record]  # One prediction for each of the two rules.


def train_demo(out: str | None, seed: int, execution: str) -> DemoResult:
    """Trains GMH on the league generated from `seed`, then evaluates it and answers two test queries."""
    validate_options({"seed": seed})
    league = generate_league(seed)
    data = make_dataset(league.train, {"valid": league.valid, "test": league.test}, league.graph)
    reasoner = gmh.train(data, out=out, seed=seed, execution=execution, **_TRAINING_OPTIONS)
    queries = [
        next((head, relation, None) for head, relation, _ in league.test if relation == rule_relation)
        for rule_relation in ("teammate", "opponent")
    ]
    return {
        "synthetic": True,
        "entities": len(data.entities),
        "facts": len(data.known),
        "test": reasoner.evaluate("test"),
        "examples": list(reasoner.predict_many(queries, top_k=1, paths=1)),
    }


def format_demo(result: DemoResult) -> str:
    """Returns the text output of `gmh demo`."""
    introduction = (
        f"A synthetic sports league: {result['entities']} entities and {result['facts']} facts, all generated.\n"
        "GMH was trained to predict the held-out teammate and opponent facts."
    )
    examples = map(render.format_prediction, result["examples"])
    return "\n\n".join([introduction, render.format_metrics(result["test"]), *examples])
