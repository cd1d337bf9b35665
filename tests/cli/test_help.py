import dataclasses
import re

import pytest

from gmh_jax.cli.commands import COMMANDS
from gmh_jax.cli.option_defaults import BUDGET_DEPENDENT_OPTIONS, FROM_GRAPH, get_defaults
from gmh_jax.config import MODELS, SCORERS, FlowConfig, ScorerConfig, WalkerConfig, get_all_options, get_options
from gmh_jax.defaults.resolve import resolve_settings
from tests.support.graphs import generate_random_dataset

GRAPH_SIZES = {"sparse": (50, 3, 100), "dense": (30, 4, 1500), "many_entities": (9000, 3, 6000)}
MODEL_OPTIONS = [name for name in get_all_options() if not name.startswith("scorer_") and name != "model"]
SCORER_OPTIONS = [name for name in get_all_options() if name.startswith("scorer_")]


@pytest.fixture(scope="module", params=GRAPH_SIZES)
def data(request):
    return generate_random_dataset(*GRAPH_SIZES[request.param])


def parse_train_help(help_text):
    """Returns {heading: {flag name: text}}."""
    groups = {}
    for heading, body in re.findall(r"^(\S.*):\n((?:  .*\n)+)", help_text, re.MULTILINE):
        entries = re.findall(r"^  --(?:\[no])?(\w+)(.*\n(?:   .*\n)*)", body, re.MULTILINE)
        groups[heading] = {name: " ".join(text.split()) for name, text in entries}
    return groups


def flatten_settings(settings):
    """Returns the resolved value of each option that the model uses, by the option's name."""
    family_config = settings.walker or settings.flow or settings.scorer
    values = dataclasses.asdict(settings) | dataclasses.asdict(settings.training) | dataclasses.asdict(family_config)
    if settings.scorer_training:
        scorer_values = dataclasses.asdict(settings.scorer) | dataclasses.asdict(settings.scorer_training)
        values |= {f"scorer_{name}": value for name, value in scorer_values.items()}
    return {name: value for name, value in values.items() if name in get_all_options()}


def select_fixed_defaults(names, model):
    defaults = {name: get_defaults(name).get(model, FROM_GRAPH) for name in names}
    return {name: default for name, default in defaults.items() if default != FROM_GRAPH}


def test_train_help_lists_main_flags_first_and_each_flag_once(run_gmh):
    groups = parse_train_help(run_gmh("train", "--help").stdout)
    main_flags = groups.pop("Flags")
    assert list(main_flags)[:4] == ["data", "out", "model", "max_minutes"]
    assert len(main_flags) < 12
    assert all(re.search(r"models?|gmh|flow|complex", heading) for heading in groups)
    names = [*main_flags, *(name for entries in groups.values() for name in entries)]
    assert sorted(names) == sorted(["flagfile", *(flag.name for flag in COMMANDS["train"].flags)])


def test_train_help_shows_default_of_every_option(run_gmh):
    groups = parse_train_help(run_gmh("train", "--help").stdout)
    entries = {name: text for group in groups.values() for name, text in group.items()}
    assert [name for name in get_all_options() if "Default: " not in entries[name]] == []
    assert entries["hops"].endswith("For walkers and flow. Default: from the graph.")
    assert entries["clip"].endswith("Default: 5 for walkers; 2 for flow; 0 for scorers.")
    assert entries["max_loops"].endswith("Default: 1 for gmh; 0 for multihop and minerva.")
    assert entries["attention"].endswith("Default: true.")
    assert entries["seed"].endswith("Default: 0.")
    assert "--frontier and --edges" in entries["widen"]
    assert "module:name" in entries["policy"]


@pytest.mark.parametrize("model", MODELS)
def test_get_defaults_matches_resolve_settings(data, model):
    resolved_values = flatten_settings(resolve_settings(data, {"model": model}))
    used_options = {name for name in MODEL_OPTIONS if model in get_defaults(name)}
    assert used_options == resolved_values.keys() & MODEL_OPTIONS
    expected = select_fixed_defaults(MODEL_OPTIONS, model)
    assert {name: resolved_values[name] for name in expected} == expected


@pytest.mark.parametrize("model", MODELS)
def test_get_defaults_matches_resolve_settings_under_time_budget(data, model):
    resolved_values = flatten_settings(resolve_settings(data, {"model": model, "max_minutes": 60}, None, 128))
    expected = select_fixed_defaults(set(MODEL_OPTIONS) - {"max_minutes", *BUDGET_DEPENDENT_OPTIONS}, model)
    assert {name: resolved_values[name] for name in expected} == expected


@pytest.mark.parametrize("model", ["gmh", "multihop", "flow"])
def test_get_defaults_matches_resolve_settings_for_auxiliary_scorer(data, model):
    for scorer in SCORERS:
        resolved_values = flatten_settings(resolve_settings(data, {"model": model}, scorer))
        expected = select_fixed_defaults(SCORER_OPTIONS, scorer) | select_fixed_defaults(SCORER_OPTIONS, model)
        assert {name: resolved_values[name] for name in expected} == expected


def test_options_with_one_name_share_help_and_range():
    all_options = get_all_options()
    for config_class in (WalkerConfig, FlowConfig, ScorerConfig):
        for name, field in get_options(config_class).items():
            assert field.metadata == all_options[name].metadata
