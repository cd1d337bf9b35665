import pytest

from gmh_jax.data.vocabulary import Vocabulary, make_short_labels
from gmh_jax.errors import InputError

VOCABULARY = Vocabulary(
    "entity",
    ("/m/1", "/m/2", "/m/3", "/m/4", "Zo\u00eb", "/people/person/nationality"),
    {"/m/1": "Paris", "/m/2": "Paris", "/m/3": "Jeremy Irons", "/m/4": "/m/1"},
)


@pytest.mark.parametrize(("text", "index"), [("/m/1", 0), ("Jeremy Irons", 2), (" jeremy irons", 2), ("Zoe\u0308", 4)])
def test_find_resolves_name_or_unique_label(text, index):
    assert VOCABULARY.get_id(text) == index


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Paris", "label of 2 entities.*'/m/1'.*'/m/2'"),
        ("Jeremy Iron", r"Did you mean '/m/3' \('Jeremy Irons'\)"),
        ("nationality", "Did you mean '/people/person/nationality'"),
        ("ZO\u00cb", "Did you mean 'Zo\u00eb'"),
    ],
)
def test_find_error_lists_close_matches(text, message):
    with pytest.raises(InputError, match=message):
        VOCABULARY.get_id(text)


def test_format_suggestion_matches_only_misspelled_names():
    vocabulary = Vocabulary("entity", [f"e{index}" for index in range(5000)] + ["Ada Lovelace", "Ada Lovell"], {})
    assert vocabulary.format_suggestion("ada lovelcae") == " Did you mean 'Ada Lovelace' or 'Ada Lovell'?"
    assert vocabulary.format_suggestion("e47x11").startswith(" Did you mean 'e4711' or")
    assert vocabulary.format_suggestion("Zurich") == ""


def test_make_short_labels_returns_shortest_unique_suffixes():
    names = ["/film/genre", "/tv/show/genre", "http://example.org/terms#knows", "/a/in", "in", "and/or", "/"]
    assert make_short_labels(names) == dict(zip(names, ["film/genre", "show/genre", "knows", "a/in"], strict=False))
