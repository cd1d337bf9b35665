"""Prints docs/api.md from the docstrings: `python docs/generate_api.py > docs/api.md`."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from typing import Any

SECTIONS = {
    "": "train load evaluate load_dataset inspect serve to_frame to_rows tune_process check_policy"
    " Reasoner ValidationEvent",
    "data.dataset": "make_dataset",
    "graph": "build_graph",
    "model": "World",
    "walker.policy": "TrainablePolicy",
    "walker.env": "make_query reset actions step",
    "walker.rollout": "rollout",
    "walker.reinforce": "reinforce_loss",
    "walker.exact": "exact_last_hop_loss",
    "walker.beam": "beam_search entity_scores best_paths",
    "flow.groups": "build_groups hide",
    "flow.network": "init_params",
    "flow.propagate": "plan propagate",
    "flow.loss": "flow_loss",
    "flow.attribution": "best_paths",
    "training.update": "make_optimiser start update",
    "evaluation.protocol": "evaluate_split",
}
"""The documented names of each module of `gmh_jax`."""


def format_reference() -> str:
    """Returns the page as Markdown."""
    blocks = ["# API reference", "Generated from the docstrings by `docs/generate_api.py`. Brackets give array shapes."]
    for module, names in SECTIONS.items():
        module = f"gmh_jax.{module}".rstrip(".")
        blocks.append(f"## {module}")
        for name in names.split():
            blocks += format_definition(name, pkgutil.resolve_name(f"{module}:{name}"))
    return "\n\n".join(blocks) + "\n"


def format_definition(name: str, definition: Any) -> Iterator[str]:
    """Yields the Markdown blocks of a function, or of a class and its public methods."""
    yield f"### {name}"
    if inspect.isfunction(definition):
        signature = inspect.signature(definition)
        parameters = [
            parameter.replace(annotation=parameter.empty, default=get_default(parameter.default))
            for parameter in signature.parameters.values()
            if parameter.name != "self"
        ]
        yield f"`{name}{inspect.Signature(parameters)}`"
    yield format_docstring(inspect.getdoc(definition) or "")
    if inspect.isclass(definition) and not issubclass(definition, tuple):
        for owner in (base for base in definition.__mro__ if base.__module__.startswith("gmh_jax")):
            for method_name, method in vars(owner).items():
                if inspect.isfunction(method) and not method_name.startswith("_"):
                    yield from format_definition(f"{name}.{method_name}", method)


def get_default(value: Any) -> Any:
    """Returns `value`, or for a function an object that prints as its name."""
    if not inspect.isfunction(value):
        return value
    return type("Name", (), {"__repr__": lambda _: value.__name__})()


def format_docstring(docstring: str) -> str:
    """Converts the sections of a Google-style docstring to Markdown lists."""
    docstring = re.sub(r"(?m)^  ([\w*, ]+): ", r"- `\1`: ", docstring)
    return re.sub(r"(?m)^(Args|Returns|Yields|Raises|Attributes):$", r"**\1:**\n", docstring)


if __name__ == "__main__":
    print(format_reference(), end="")
