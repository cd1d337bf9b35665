"""The files of one model in a run: its best weights, its checkpoint and its lines of the metrics log."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from gmh_jax.model import Variables
from gmh_jax.runs import files, schema
from gmh_jax.runs.schema import Checkpoint, StageState
from gmh_jax.runtime.distributed import run_on_leader


@dataclass(frozen=True)
class Stage:
    """Reads and writes the files of the stage `name` in the run directory `directory`."""

    directory: Path
    name: str

    @property
    def weights_path(self) -> Path:
        return self.directory / schema.WEIGHTS_FILE.format(stage=self.name)

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / schema.CHECKPOINT_FILE.format(stage=self.name)

    def read_state(self) -> StageState | None:
        """Returns the state that was saved with the weights, or None if there are none."""
        if not self.weights_path.exists():
            return None
        with files.report_read_errors(self.weights_path):
            return schema.decode_stage_state(files.read_metadata(self.weights_path))

    def is_finished(self) -> bool:
        state = self.read_state()
        return state is not None and state.is_finished

    def load_weights(self, template: Variables) -> tuple[Variables, StageState]:
        """Returns the best variables so far, which must have the structure and shapes of `template`."""
        return _read_tree(self.weights_path, schema.get_variable_keys(template), template)

    def has_weights_like(self, template: Variables) -> bool:
        """Whether the stored weights have exactly the keys and shapes of `template`."""
        keys, leaves = jax.tree.leaves(schema.get_variable_keys(template)), jax.tree.leaves(template)
        stored_shapes = {key: array.shape for key, array in files.read_arrays(self.weights_path)[0].items()}
        return stored_shapes == {key: leaf.shape for key, leaf in zip(keys, leaves, strict=True)}

    def load_checkpoint(self, template: Checkpoint) -> tuple[Checkpoint, StageState]:
        return _read_tree(self.checkpoint_path, schema.get_checkpoint_keys(template), template)

    @run_on_leader
    def save_weights(self, variables: Variables, state: StageState) -> None:
        _write_tree(self.weights_path, schema.get_variable_keys(variables), variables, state)

    @run_on_leader
    def save_checkpoint(self, checkpoint: Checkpoint, state: StageState) -> None:
        _write_tree(self.checkpoint_path, schema.get_checkpoint_keys(checkpoint), checkpoint, state)

    @run_on_leader
    def finish(self, variables: Variables, state: StageState) -> None:
        """Saves the final weights, and deletes the checkpoint."""
        state = dataclasses.replace(state, is_finished=True)
        _write_tree(self.weights_path, schema.get_variable_keys(variables), variables, state)
        self.checkpoint_path.unlink(missing_ok=True)

    def reopen(self) -> None:
        """Restarts the schedule, so that training continues from the checkpoint, or else from the weights."""
        for path in filter(Path.exists, (self.checkpoint_path, self.weights_path)):
            arrays, metadata = files.read_arrays(path)
            state = dataclasses.replace(
                schema.decode_stage_state(metadata),
                progress=0.0,
                validation_progress=0.0,
                is_finished=False,
                is_warm_start=path == self.weights_path,
            )
            files.write_arrays(path, arrays, schema.encode_stage_state(state))

    @run_on_leader
    def append_metrics(self, record: dict[str, Any]) -> None:
        """Appends a line, after removing a truncated line and this stage's lines from `record["step"]` on."""
        path = self.directory / schema.METRICS_FILE
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        # Stages that train together interleave their lines.
        valid_lines = [
            line
            for line in lines
            if (previous := _parse_line(line)).get("stage") != self.name or previous["step"] < record["step"]
        ]
        if valid_lines != lines:
            files.write_bytes(path, b"".join(line + b"\n" for line in valid_lines))
        with files.report_write_errors(path), path.open("ab") as file:
            file.truncate(sum(len(line) + 1 for line in valid_lines))
            file.write(json.dumps({"stage": self.name, **record}).encode() + b"\n")


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Returns every stage's lines of the metrics log, without truncated ones."""
    path = directory / schema.METRICS_FILE
    return list(filter(None, map(_parse_line, path.read_bytes().splitlines()))) if path.exists() else []


def _parse_line(line: bytes) -> dict[str, Any]:
    try:
        return json.loads(line)
    except ValueError:
        return {}


def _write_tree[Tree](path: Path, keys: Tree, tree: Tree, state: StageState) -> None:
    arrays = dict(zip(jax.tree.leaves(keys), jax.tree.leaves(tree), strict=True))
    files.write_arrays(path, arrays, schema.encode_stage_state(state))


def _read_tree[Tree](path: Path, keys: Tree, template: Tree) -> tuple[Tree, StageState]:
    arrays, metadata = files.read_arrays(path)

    def load_leaf(key: str, leaf: jax.ShapeDtypeStruct) -> jax.Array:
        if key not in arrays or arrays[key].shape != leaf.shape:
            raise files.make_corrupt_file_error(path, f"{key} should have shape {leaf.shape}")
        return jax.device_put(arrays[key])

    with files.report_read_errors(path):
        state = schema.decode_stage_state(metadata)
    return jax.tree.map(load_leaf, keys, template), state
