import json
import shutil
from unittest.mock import Mock

import pytest

import gmh_jax as gmh
from gmh_jax.data import statistics
from gmh_jax.data.dataset import make_dataset
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.errors import use_flag_syntax
from gmh_jax.runs.schema import decode_settings, encode_settings
from tests.support.graphs import decode_facts, generate_mirrored_facts

CHAIN_FACTS = [(f"e{number}", "next", f"e{number + 1}") for number in range(40)]
CUSTOM_OBJECT = "my_module:my_object"


def make_chain_dataset(*distances):
    """Returns a path graph with one validation fact at each of `distances`."""
    valid_facts = [(f"e{start}", "next", f"e{start + distance}") for start, distance in enumerate(distances)]
    return make_dataset(CHAIN_FACTS, {"valid": valid_facts})


def get_scorer_name(settings):
    return settings.scorer and settings.scorer.name


def round_trip_json(settings):
    return decode_settings(json.loads(json.dumps(encode_settings(settings))))


@pytest.fixture(scope="module")
def wn18rr(shared):
    return gmh.load_dataset(shared / "data/wn18rr")


@pytest.mark.parametrize(
    ("distances", "expected"), [([2] * 19 + [7], 2), ([2] * 19 + [3], 3), ([2] * 6 + [4] * 4, 4), ([0], 2), ([20], 8)]
)
def test_resolve_settings_walker_hops_follow_validation_distances(distances, expected):
    assert resolve_settings(make_chain_dataset(*distances), {}).walker.hops == expected


@pytest.mark.parametrize(("distances", "expected"), [([2] * 19 + [7], 3), ([2] * 6 + [4] * 4, 5), ([20], 8)])
def test_resolve_settings_flow_hops_cover_most_validation_facts(distances, expected):
    assert resolve_settings(make_chain_dataset(*distances), {"model": "flow"}).flow.hops == expected


@pytest.mark.parametrize(("distance", "expected"), [(1, 0.0), (2, 0.9)])
def test_resolve_settings_hides_pairs_if_validation_pairs_are_unlinked(distance, expected):
    # Each relation is too small to be a mirror of `next`.
    reversed_facts = [(tail, f"previous_{head}", head) for head, _, tail in CHAIN_FACTS]
    valid_facts = [(f"e{start + distance}", "next", f"e{start}") for start in range(18)]
    data = make_dataset(CHAIN_FACTS + reversed_facts, {"valid": valid_facts})
    assert resolve_settings(data, {"model": "flow"}).flow.hide_pairs == expected


@pytest.mark.parametrize("model", ["gmh", "multihop", "minerva", "flow"])
def test_resolve_settings_mirror_hiding_follows_validation_facts(model):
    facts = generate_mirrored_facts()
    split = gmh.load_dataset(facts)
    without_mirrors = make_dataset(facts, {"valid": decode_facts(split, split.valid)})
    with_mirrors = make_dataset(facts, {"valid": facts[:80]})
    actual = [resolve_settings(data, {"model": model}).hide_mirrors for data in (split, without_mirrors, with_mirrors)]
    assert actual == [0.9, 0.9, 0]


def test_resolve_settings_hides_no_pairs_that_only_mirrors_link():
    assert resolve_settings(gmh.load_dataset(generate_mirrored_facts()), {"model": "flow"}).flow.hide_pairs == 0


def test_resolve_settings_flow_sizes_and_scorer_follow_time_budget(wn18rr):
    short, long = (resolve_settings(wn18rr, {"model": "flow", "max_minutes": minutes}) for minutes in (2, 15))
    assert short.flow.frontier < long.flow.frontier and short.flow.edges < long.flow.edges
    assert (short.scorer, long.scorer.name) == (None, "complex")
    assert resolve_settings(wn18rr, {"model": "flow", "max_minutes": 2}, "distmult").scorer.name == "distmult"
    assert round_trip_json(long) == long


@pytest.mark.parametrize("model", ["gmh", "multihop", "flow", "complex"])
def test_resolve_settings_sizes_follow_speedup_only_under_time_budget(wn18rr, model):
    slow, fast = (resolve_settings(wn18rr, {"model": model, "max_minutes": 5}, speedup=speedup) for speedup in (1, 256))
    assert fast.training.batch_size > slow.training.batch_size
    assert (fast.walker or fast.flow or fast.scorer).dim > (slow.walker or slow.flow or slow.scorer).dim
    assert model != "flow" or fast.flow.frontier > slow.flow.frontier
    assert resolve_settings(wn18rr, {"model": model}, speedup=256) == resolve_settings(wn18rr, {"model": model})


def test_resolve_settings_prefers_options_to_preset_and_preset_to_defaults():
    settings = resolve_settings(make_chain_dataset(5), {"preset": "paper", "dim": 100, "scorer_epochs": 3})
    assert (settings.walker.dim, settings.walker.hops, settings.directions) == (100, 3, "tail")
    assert (settings.scorer.name, settings.scorer_training.epochs) == ("conve", 3)
    assert round_trip_json(settings) == settings


def test_resolve_settings_identifies_benchmark_by_content(shared, tmp_path):
    renamed_wn18rr = shutil.copytree(shared / "data/wn18rr", tmp_path / "other_name")
    renamed_kinship = shutil.copytree(shared / "data/kinship", tmp_path / "wn18rr")
    bandwidths = [
        resolve_settings(gmh.load_dataset(directory), {"preset": "paper"}).walker.bandwidth
        for directory in (renamed_wn18rr, renamed_kinship)
    ]
    assert bandwidths == [500, 400]


@pytest.mark.parametrize(
    ("name", "model", "expected"),
    [
        ("umls", "multihop", (2, 0.95, 0.0, 128, 1000, "conve")),
        ("kinship", "multihop", (2, 0.9, 0.1, 128, 1000, "conve")),
        ("wn18rr", "multihop", (3, 0.1, 0.1, 512, 10, "conve")),
        ("kinship", "minerva", (2, 1.0, 0.0, 512, 120, None)),
    ],
)
def test_resolve_settings_baseline_presets_match_published_settings(shared, name, model, expected):
    settings = resolve_settings(gmh.load_dataset(shared / "data" / name), {"model": model, "preset": "paper"})
    walker, training = settings.walker, settings.training
    scorer = get_scorer_name(settings)
    actual = (walker.hops, walker.action_dropout_rate, walker.dropout, training.batch_size, training.epochs, scorer)
    assert actual == expected
    assert (walker.policy, walker.global_knowledge, walker.max_loops) == ("lstm", "none", 0)
    assert training.validations > 1  # GMH's entry for a benchmark does not apply to a baseline.


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("guided", "none")),
        ({"action_dropout": "none"}, ("guided", "none")),
        ({"model": "minerva", "sampler": "guided"}, ("guided", "none")),
        ({"sampler": "policy"}, ("policy", "differentiated")),
        ({"action_dropout": "random"}, ("policy", "random")),
        ({"action_dropout_rate": 1}, ("policy", "differentiated")),
        ({"action_dropout": "none", "advantage": "leave_one_out"}, ("policy", "none")),
        ({"objective": "exact_last_hop"}, ("policy", "differentiated")),
        ({"reward": CUSTOM_OBJECT}, ("policy", "differentiated")),
        ({"preset": "paper"}, ("policy", "literal")),
        ({"model": "multihop"}, ("policy", "random")),
    ],
)
def test_resolve_settings_chooses_sampler_that_suits_options(options, expected):
    walker = resolve_settings(make_chain_dataset(2), options).walker
    assert (walker.sampler, walker.action_dropout) == expected


def test_resolve_settings_trains_few_folds_on_large_graph(wn18rr):
    small, large, explicit = (
        resolve_settings(data, {"hops": 2} | options).walker
        for data, options in ((make_chain_dataset(2), {}), (wn18rr, {}), (wn18rr, {"folds": 3}))
    )
    assert [(walker.folds, walker.fold_fraction) for walker in (small, large, explicit)] == [(5, 0.2), (1, 0.2), (3, 1)]


def test_resolve_settings_product_aggregator_implies_sigmoid():
    assert resolve_settings(make_chain_dataset(2), {"aggregator": "product"}).walker.global_knowledge == "sigmoid"


def test_resolve_settings_omits_scorer_that_nothing_reads():
    assert (
        resolve_settings(make_chain_dataset(2), {"global_knowledge": "none", "action_dropout": "none"}).scorer is None
    )
    assert resolve_settings(make_chain_dataset(2), {}, "none").scorer is None


@pytest.mark.parametrize(
    ("options", "scorer", "message"),
    [
        ({"hop": 2}, None, "Did you mean 'hops'"),
        ({"hops": 2.5}, None, "--hops must be (a whole number|an integer)"),
        ({"learning_rate": float("nan")}, None, "--learning_rate"),
        ({"folds": 1, "fold_fraction": 1}, None, "--fold_fraction must be less than 1"),
        ({"sampler": "guided", "action_dropout": "random"}, None, "do not apply to --action_dropout=random"),
        ({"sampler": "guided", "advantage": "leave_one_out"}, None, "do not apply to --advantage=leave_one_out"),
        ({"sampler": "guided", "objective": "exact_last_hop"}, None, "do not apply to --objective=exact_last_hop"),
        ({"advantage": "leave_one_out", "action_dropout": "random"}, None, "collapses"),
        ({"model": "minerva", "action_dropout": "random"}, None, "collapses"),
        ({"model": "multihop", "objective": "exact_last_hop"}, None, "--reward=hit"),
        ({"reward": "shaped"}, "none", "needs a scorer"),
        ({"local_knowledge": False}, "none", "only the scorer"),
        ({"model": "complex", "dim": 7}, None, "even"),
        ({"model": "flow", "preset": "paper"}, None, "flow has none"),
        ({"scorer_dim": 13}, "conve", "image"),
        ({"model": "transe", "relation_weight": 1}, None, "--relation_weight applies to"),
        ({}, "rotate", "--scorer must be one of"),
        ({"model": "flow", "policy": CUSTOM_OBJECT}, None, "--policy=my_module:my_object requires a walker"),
        ({"model": "complex", "reward": CUSTOM_OBJECT}, None, "--reward=my_module:my_object requires a walker"),
        ({"reward": CUSTOM_OBJECT, "objective": "exact_last_hop"}, None, "cannot use --reward=my_module:my_object"),
        ({"policy": CUSTOM_OBJECT, "local_knowledge": False}, None, "--nolocal_knowledge disables the policy"),
    ],
)
def test_resolve_settings_rejects_invalid_options(options, scorer, message):
    with use_flag_syntax(), pytest.raises(gmh.InputError, match=message):
        resolve_settings(make_chain_dataset(2), options, scorer)


@pytest.mark.parametrize("name", ["policy", "reward"])
@pytest.mark.parametrize(
    ("options", "scorer", "expected"),
    [
        ({"model": "gmh"}, None, "complex"),
        ({"model": "gmh"}, "none", None),
        ({"model": "gmh", "global_knowledge": "none", "action_dropout": "none"}, None, None),
        ({"model": "multihop"}, None, "complex"),
        ({"model": "multihop", "preset": "paper"}, None, "conve"),
        ({"model": "multihop"}, "none", None),
        ({"model": "minerva"}, None, None),
        ({"model": "minerva"}, "distmult", "distmult"),
    ],
)
def test_resolve_settings_chooses_scorer_of_custom_object(name, options, scorer, expected, caplog):
    settings = resolve_settings(make_chain_dataset(2), options | {name: CUSTOM_OBJECT}, scorer)
    assert getattr(settings.walker, name) == CUSTOM_OBJECT
    assert get_scorer_name(settings) == expected
    assert (settings.scorer_training is None) == (expected is None)
    assert not caplog.records


@pytest.mark.parametrize(
    ("options", "scorer", "expected"),
    [
        ({"model": "minerva"}, "distmult", "`scorer`"),
        ({"model": "complex", "beam": 4}, "distmult", "`beam` and `scorer`"),
        ({"model": "flow", "scorer_dim": 8}, "none", "`scorer_dim`"),
    ],
)
def test_resolve_settings_warns_of_unused_options(options, scorer, expected, caplog):
    resolve_settings(make_chain_dataset(2), options, scorer)
    assert caplog.messages == [f"Not used by model={options['model']!r} with these settings: {expected}."]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 1), ({"model": "flow"}, 1), ({"hops": 2}, 0), ({"preset": "paper"}, 0), ({"model": "complex"}, 0)],
)
def test_resolve_settings_searches_graph_only_if_needed(options, expected, monkeypatch):
    searches = {name: Mock(wraps=getattr(statistics, name)) for name in ("compute_distances", "find_required_hops")}
    for name, search in searches.items():
        monkeypatch.setattr(statistics, name, search)
    resolve_settings(make_chain_dataset(2), options)
    assert [search.call_count for search in searches.values()] == [expected, expected]
