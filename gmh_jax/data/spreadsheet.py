"""Prevents formula injection: a cell that a spreadsheet would evaluate is prefixed with an apostrophe."""

import re

_FORMULA_PATTERN = r"'*\s*[=+\-@＝＋－＠]"  # noqa: RUF001

FORMULA_ESCAPE_PATTERN = (f"^'({_FORMULA_PATTERN})", r"\1")
"""The pattern and replacement that undo `escape_formula`."""


def escape_formula(cell: str) -> str:
    return "'" + cell if re.match(_FORMULA_PATTERN, cell) else cell
