"""Classifies splits by their file names."""

import re

SPLIT_ALIASES = {
    "train": ("training", "transductive_train"),
    "valid": ("dev", "validation", "val"),
    "test": ("testing",),
    "graph": (),
}
INFERENCE_GRAPH_NAMES = ("inference_graph", "inference", "train_ind", "msg")
"""The inference graph of ULTRA, ILPC, ULTRA's copy of GraIL, and InGram."""
INDUCTIVE_SPLIT_NAMES = {
    "inf_valid": "valid",
    "inference_validation": "valid",
    "valid_ind": "valid",
    "transductive_valid": "valid",
    "inf_test": "test",
    "inference_test": "test",
    "test_ind": "test",
}

_NEGATIVE_SPLIT_PATTERN = re.compile(r"(^|[\W_])(negs?|negatives?|negated|rejected)($|[\W_\d])", re.IGNORECASE)


def get_canonical_split_name(name: str) -> str:
    """Returns "valid" for "dev" and for "inference_validation"."""
    canonical_names = (canonical for canonical, aliases in SPLIT_ALIASES.items() if name in aliases)
    return next(canonical_names, INDUCTIVE_SPLIT_NAMES.get(name, name))


def is_negative_split(name: str) -> bool:
    """Returns whether a split holds false triples, as CoDEx's test_negatives does."""
    return bool(_NEGATIVE_SPLIT_PATTERN.search(name))
