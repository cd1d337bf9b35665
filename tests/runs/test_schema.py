"""The schema names every stored key, so that no field or parameter enters the format unnoticed."""

import dataclasses

import jax
import pytest

from gmh_jax.config import MODELS, SCORERS, Settings
from gmh_jax.defaults.resolve import resolve_settings
from gmh_jax.families import make_model, make_world
from gmh_jax.model import get_variable_shapes
from gmh_jax.runs import schema
from tests.support.graphs import generate_random_dataset


def list_field_names(record_type):
    return [field.name for field in dataclasses.fields(record_type)]


def test_schema_keys_cover_every_field_of_settings_and_stage_state():
    for section in schema.SETTINGS_SECTIONS.values():
        assert section.keys.split() == list_field_names(section.config_type)
    assert [*schema.SETTINGS_SECTIONS, *schema.SETTINGS_KEYS] == list_field_names(Settings)
    assert list(schema.STAGE_STATE_FIELDS.values()) == list_field_names(schema.StageState)


def test_variable_keys_equal_those_that_models_initialise():
    data, keys = generate_random_dataset(20, 2, 80), {family: set() for family in schema.VARIABLE_KEYS}
    # Flow has other parameters on a graph with many relations.
    for model, model_data in [*((model, data) for model in MODELS), ("flow", generate_random_dataset(20, 70, 900))]:
        settings = resolve_settings(model_data, {"model": model})
        assert schema.decode_settings(schema.encode_settings(settings)) == settings
        shapes = get_variable_shapes(make_model(settings), make_world(settings, model_data))
        family = "scorer" if model in SCORERS else "flow" if model == "flow" else "walker"
        keys[family].update(jax.tree.leaves(schema.get_variable_keys(shapes)))
    assert keys == {family: set(text.split()) for family, text in schema.VARIABLE_KEYS.items()}


def test_decode_settings_raises_on_missing_key_without_migration():
    stored = schema.encode_settings(resolve_settings(generate_random_dataset(20, 2, 80), {"model": "complex"}))
    del stored["scorer"]["dim"]
    with pytest.raises(KeyError, match="dim"):
        schema.decode_settings(stored)
