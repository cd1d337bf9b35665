"""Constants and helpers that the tests of this package share."""

TINY_SCORER_OPTIONS = {"model": "complex", "dim": 8, "epochs": 5, "validations": 1}

SPECIAL_LABELS = {
    "p0": '=HYPERLINK("x")',
    "p1": "<script>alert(1)</script>",
    "p2": "a \\N &lt; \x1b'",
    "p3": "Same",
    "p4": "Same",
}
"""Labels that need escaping in some output format, or that are ambiguous."""


def get_triple(record):
    return record["head"], record["relation"], record["tail"]
