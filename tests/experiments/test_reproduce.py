import json
import runpy
import sys

import numpy as np
import pytest

from gmh_jax.cli import main
from tests.support.options import TINY_OPTIONS
from tests.support.processes import REPOSITORY_DIRECTORY


@pytest.mark.slow
def test_reproduce_script_averages_over_seeds(marriage, tmp_path, monkeypatch):
    # The shared scorer options reuse the programs that other tests compile.
    flags = [f"--{name}={value}" for name, value in TINY_OPTIONS.items() if name.startswith("scorer_")]
    flags += ["--experiment=table2", "--systems=complex", "--seeds=2", f"--out={tmp_path}", f"--data={marriage}"]
    # The real launch_command changes process-wide state, and may re-execute the interpreter.
    monkeypatch.setattr(main, "launch_command", lambda command: sys.exit(main.execute_command("", command, flags)))
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_path(str(REPOSITORY_DIRECTORY / "launch/reproduce.py"), run_name="__main__")
    mrrs = [json.loads(path.read_text())["test"]["tail"]["mrr"] for path in tmp_path.rglob("experiment.json")]
    [table_path] = tmp_path.glob("table2-*.md")
    assert len(set(mrrs)) == len(mrrs) == 2
    assert f"| complex | {np.mean(mrrs):.3f} ± {np.std(mrrs, ddof=1):.3f} |" in table_path.read_text("utf-8")
