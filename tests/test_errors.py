import ast
import re
from pathlib import Path

import pytest

import gmh_jax
from gmh_jax.errors import (
    find_close_matches,
    format_command,
    format_option,
    format_options,
    format_suggestion,
    use_flag_syntax,
)

PACKAGE_DIRECTORY = Path(gmh_jax.__file__).parent


@pytest.mark.parametrize(
    ("arguments", "expected_keyword", "expected_flag"),
    [
        (["hops"], "`hops`", "--hops"),
        (["hops", 0], "hops=0", "--hops=0"),
        (["model", "flow"], "model='flow'", "--model=flow"),
        (["overwrite", True], "overwrite=True", "--overwrite"),
        (["attention", False], "attention=False", "--noattention"),
        (["relations", ["a", "b"]], "relations=['a', 'b']", "--relations=a,b"),
        (["out", Path("run")], "out='run'", "--out=run"),
    ],
)
def test_format_option_follows_interface(arguments, expected_keyword, expected_flag):
    assert format_option(*arguments) == expected_keyword
    with use_flag_syntax():
        assert format_option(*arguments) == expected_flag


def test_format_options_joins_names_with_conjunction():
    assert format_options(["dim"]) == "`dim`"
    assert format_options(["dim", "hops"], "and") == "`dim` and `hops`"
    with use_flag_syntax():
        assert format_options(["beam", "dim", "hops"]) == "--beam, --dim or --hops"


def test_format_command_follows_interface():
    assert format_command("train") == "`gmh.train`"
    with use_flag_syntax():
        assert format_command("train") == "`gmh train`"


def test_use_flag_syntax_restores_previous_syntax_after_exception():
    with use_flag_syntax():
        with pytest.raises(KeyError), use_flag_syntax():
            raise KeyError
        assert format_option("hops") == "--hops"
    assert format_option("hops") == "`hops`"


def test_find_close_matches_returns_misspelling_before_substring_match():
    assert find_close_matches(" SPOUSE ", ["likes", "former spouse of a person", "spuose"]) == [2, 1]


def test_format_suggestion_is_empty_without_close_name():
    assert format_suggestion("trian", ["train", "rules"]) == " Did you mean 'train'?"
    assert format_suggestion("xyz", ["train", "rules"]) == ""


def find_flag_literals(source):
    """Returns the line numbers of the string literals, other than docstrings, that spell a flag."""
    tree = ast.parse(source)
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    line_numbers = set()
    for node in ast.walk(tree):
        if node in docstrings:
            continue
        if isinstance(node, ast.JoinedStr):  # So that f"--{name}" counts.
            text = "".join(part.value if isinstance(part, ast.Constant) else "name" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = node.value
        else:
            continue
        if re.search(r"(?<![\w-])--(?!xla_|tb=)(%s|[a-z])", text):  # XLA's and pytest's flags are exempt.
            line_numbers.add(node.lineno)
    return sorted(line_numbers)


def test_find_flag_literals_ignores_docstrings_and_dashes():
    source = '"""--hops"""\na = "Lower --hops."\nb = f"--{a}"\nc = "--%s"\nd = "|---|--|"\ne = "--xla_dump_to"'
    assert find_flag_literals(source) == [2, 3, 4]


def test_modules_outside_cli_contain_no_flag_literal():
    """A Python user sees these messages too, so they must spell options with `format_option`."""
    paths = [
        path
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
        if not path.is_relative_to(PACKAGE_DIRECTORY / "cli") and path != PACKAGE_DIRECTORY / "errors.py"
    ]
    assert len(paths) > 100
    locations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}:{line_number}"
        for path in paths
        for line_number in find_flag_literals(path.read_text("utf-8"))
    ]
    assert locations == []
