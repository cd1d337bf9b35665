"""Keeps a Reasoner in step with the verdict file, which reviewers and other processes change."""

import functools
import threading
from typing import Any

from gmh_jax.answers.reasoner import Reasoner
from gmh_jax.serving.verdict_file import VerdictFile

_CACHED_PATH_FILTERS = 4
_CACHED_LISTS = 16

type PathFilter = tuple[tuple[str, ...] | None, tuple[str, ...] | None]
"""The arguments of `Reasoner.with_path_relations`."""
NO_PATH_FILTER: PathFilter = (None, None)


class ReviewedModel:
    """Rebuilds the graph on the first request after a change. Its arrays have spare rows, so nothing compiles again."""

    def __init__(self, reasoner: Reasoner, verdicts: VerdictFile | None) -> None:
        self.verdicts, self._unreviewed = verdicts, reasoner.replace_predictor(reasoner.predictor.round_up_shapes())
        self.data = reasoner.predictor.data
        self._lock, self._completion_lock = threading.Lock(), threading.Lock()
        self._apply_verdicts = functools.lru_cache(1)(self._build_reviewed)
        self._limit_paths = functools.lru_cache(_CACHED_PATH_FILTERS)(Reasoner.with_path_relations)
        self._complete = functools.lru_cache(_CACHED_LISTS)(functools.partial(Reasoner.complete, progress=False))

    def get_reasoner(self, path_filter: PathFilter = NO_PATH_FILTER) -> Reasoner:
        """Returns the model under the verdicts that are on disk now."""
        with self._lock:
            reasoner = self._apply_verdicts(self.verdicts and self.verdicts.get_version())
            return reasoner if path_filter == NO_PATH_FILTER else self._limit_paths(reasoner, *path_filter)

    def complete(self, path_filter: PathFilter, **options: Any) -> list[Any]:
        """Returns `Reasoner.complete`, one call at a time, from a cache. `options` must be hashable."""
        with self._completion_lock:
            return self._complete(self.get_reasoner(path_filter), **options)

    def _build_reviewed(self, version: tuple[int, ...] | None) -> Reasoner:
        # Each cached entry holds a graph of the earlier version.
        self._limit_paths.cache_clear()
        self._complete.cache_clear()
        if self.verdicts is None or version is None:
            return self._unreviewed
        return self._unreviewed.with_verdicts(self.verdicts.path, self.verdicts.encoding)
