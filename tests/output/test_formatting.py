import pytest

from gmh_jax.output.formatting import escape_control_characters, format_path, format_percentage, get_path_steps


def test_escape_control_characters_keeps_other_non_ascii_characters():
    assert escape_control_characters("a\x1b[2Jé\xa0") == "a\\x1b[2Jé\xa0"


def test_format_path_shows_direction_of_each_fact():
    steps = get_path_steps("a", [["a", "r", "b"], ["c", "s", "b"], ["c", "t", "d"]])
    assert format_path("a", steps) == "a -r-> b <-s- c -t-> d"


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0, "0%"), (0.001, "<1%"), (0.25, "25%"), (0.999, ">99%"), (1, "100%"), (None, "unknown")],
)
def test_format_percentage_never_rounds_to_certainty(fraction, expected):
    assert format_percentage(fraction) == expected
