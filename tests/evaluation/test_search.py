import numpy as np
import pytest

from gmh_jax.errors import OutOfMemoryError, use_flag_syntax
from gmh_jax.evaluation import search
from tests.evaluation.table_model import make_table_ranker
from tests.evaluation.test_protocol import CHAIN_TABLE_SHAPE, CYCLE_DATA


def test_search_out_of_memory_error_names_model_search_options(monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    monkeypatch.setattr(search, "search_batch", raise_memory_error)
    ranker, queries = make_table_ranker(CYCLE_DATA, np.zeros(CHAIN_TABLE_SHAPE)), CYCLE_DATA.train[:, :2]
    with pytest.raises(OutOfMemoryError, match=r"a lower `beam` or `bandwidth`\.$"):
        list(ranker.search(queries))
    with use_flag_syntax(), pytest.raises(OutOfMemoryError, match=r"a lower --beam or --bandwidth\.$"):
        list(ranker.search(queries))
