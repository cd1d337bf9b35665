import re
import runpy

import pytest

from gmh_jax.cli.commands import COMMANDS
from tests.support.processes import REPOSITORY_DIRECTORY


def read_files(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in REPOSITORY_DIRECTORY.glob(pattern))


@pytest.mark.slow
def test_fork_guide_trains_to_high_test_mrr(monkeypatch):
    monkeypatch.chdir(REPOSITORY_DIRECTORY)
    namespace = {"__name__": "fork_guide"}
    exec("".join(re.findall(r"```python\n(.*?)```", read_files("docs/forks.md"), re.DOTALL)), namespace)
    # The file omits some true teammates, which are not filtered, so a perfect model gets about 0.8.
    assert min(namespace["pair_mrr"], namespace["test_mrr"]) > 0.7
    hit_rates_by_seed = namespace["hit_rates"].tolist()
    assert all(hit_rates[-1] > hit_rates[0] > 0 for hit_rates in hit_rates_by_seed)
    assert len(set(map(tuple, hit_rates_by_seed))) == 3


def test_api_reference_matches_docstrings():
    format_reference = runpy.run_path(REPOSITORY_DIRECTORY / "docs/generate_api.py")["format_reference"]
    assert read_files("docs/api.md") == format_reference(), "Run: python docs/generate_api.py > docs/api.md"


def test_documented_links_resolve():
    for path in [*REPOSITORY_DIRECTORY.glob("*.md"), *REPOSITORY_DIRECTORY.glob("docs/*.md")]:
        for file_name, anchor in re.findall(r"\]\((?!https?:)([\w./]*)#?([\w-]*)\)", path.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (path.parent / (file_name or path.name)).read_text())
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (path.name, file_name, anchor)


def test_documented_flags_exist():
    flag_names = {flag.name for command in COMMANDS.values() for flag in command.flags}
    script_source = read_files("launch/*.py", "data_prep/*.py", "gmh_jax/cli/flags.py")
    flag_names |= set(re.findall(r'Flag\(\s*"(\w+)"', script_source))
    valid_names = flag_names | {f"no{name}" for name in flag_names} | {"help", "flagfile"}
    text = re.sub(r"#SBATCH.*|srun \S+", "", read_files("README.md", "docs/*.md"))  # Removes Slurm's flags.
    documented_names = set(re.findall(r"(?<![\w-])--([a-z]\w*)", text))
    assert len(documented_names) > 20
    assert documented_names <= valid_names
