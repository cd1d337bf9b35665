"""Logs the validation metrics for TensorBoard. It needs the optional extra `tensorboard`."""

from pathlib import Path
from typing import Any

from gmh_jax.errors import InputError, format_option
from gmh_jax.output.destination import PathLike
from gmh_jax.training.callbacks import ValidationEvent


class TensorBoardLogger:
    """A callback that writes each metric as the scalar "stage/name" into `directory`."""

    def __init__(self, directory: PathLike) -> None:
        try:
            from tensorboard.summary import Writer
        except ImportError:
            raise InputError(
                f"{format_option('tensorboard')} needs TensorBoard. Run `pip install tensorboard`."
            ) from None
        self._directory = Path(directory).expanduser()
        if not next(path for path in (self._directory, *self._directory.parents) if path.exists()).is_dir():
            raise InputError(f"{format_option('tensorboard', directory)} is not a directory. Choose another.")
        self._writer_type = Writer
        # Opened at the first event, so that it may lie inside a run directory that does not exist yet.
        self._writer: Any = None

    def __call__(self, event: ValidationEvent) -> None:
        self._writer = self._writer or self._writer_type(str(self._directory))
        for name, value in event.metrics.items():
            if name != "step":
                self._writer.add_scalar(f"{event.stage}/{name}", value, event.step)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
