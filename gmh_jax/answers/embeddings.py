"""Selects the embedding tables among a run's weights."""

import numpy as np

from gmh_jax.config import Settings, is_custom
from gmh_jax.errors import InputError, format_option
from gmh_jax.model import Variables
from gmh_jax.output.embeddings import Embeddings

_SCORE_FORMULAS = {
    "transe": "margin - sum((head + relation - tail) ** 2)",
    "distmult": "sum(head * relation * tail)",
    "complex": "real(sum(head * relation * conj(tail)))",
}
"""The scorers whose scores the exported files determine. ConvE also needs its network's weights."""


def select_embeddings(
    settings: Settings, variables: Variables, scorer_variables: Variables | None, num_relations: int
) -> Embeddings:
    """Returns the tables of the run's scorer, or those of its model if it has no scorer.

    Args:
      settings: the run's settings.
      variables: the model's weights.
      scorer_variables: the weights of the scorer that the model uses, if it uses one.
      num_relations: the number of relations, without inverses.

    Raises:
      InputError: the weights include no embedding table.
    """
    if not scorer_variables and settings.walker and is_custom(settings.walker.policy):
        raise InputError(
            "The run has a custom policy and no scorer, so it has no known embedding tables. Its parameters are"
            " `reasoner.ranker.variables['params']` in Python."
        )
    name = settings.scorer.name if scorer_variables and settings.scorer else settings.model
    params = (scorer_variables or variables)["params"]
    # A walker with entity_dim=0 has an empty entity table.
    arrays = {
        key: np.asarray(params[key], np.float32)
        for key in ("entity", "relation", "query", "bias", "margin")
        if key in params and params[key].size
    }
    relation_table = arrays.get("relation", arrays.get("query"))  # Flow embeds only the query's relation.
    if relation_table is None and "entity" not in arrays:
        raise InputError(
            f"This {settings.model} model's weights include no embeddings. Train with"
            f" {format_option('model', 'complex')} to export some."
        )
    metadata = {
        "model": name,
        "run_model": settings.model,
        "layout": "real_then_imaginary" if name == "complex" else "real",
    }
    if name in _SCORE_FORMULAS:
        metadata["score"] = _SCORE_FORMULAS[name]
    if "margin" in arrays:
        metadata["margin"] = repr(float(arrays["margin"]))
    return Embeddings(
        entity=arrays.get("entity"),
        # A walker's table has further rows, for the self-loop and the start token.
        relation=None if relation_table is None else relation_table[: 2 * num_relations],
        entity_bias=arrays.get("bias"),
        metadata=metadata,
    )
