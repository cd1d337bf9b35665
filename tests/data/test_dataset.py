import subprocess
import sys

import pytest


@pytest.mark.slow
def test_dataset_module_imports_arrow_only_on_use():
    program = (
        "import sys; from gmh_jax.data.dataset import Dataset, make_dataset; print('pyarrow' in sys.modules);"
        " make_dataset([('a', 'r', 'b')], {}); print('pyarrow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
