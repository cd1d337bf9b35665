"""Flag declarations that commands share, their parsing with absl, and their help text."""

import dataclasses
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from absl import flags as absl_flags

from gmh_jax import config
from gmh_jax.cli.option_defaults import format_defaults, format_models, format_value, get_defaults
from gmh_jax.config import CUSTOMISABLE_OPTIONS, MODELS, SCORER_PREFIX, SCORERS, WALKERS, get_all_options
from gmh_jax.errors import InputError, format_suggestion

FlagValues = dict[str, Any]
"""Parsed values by flag name. An unset flag without a default is None."""

MAIN_GROUP = "Flags"
DATA_GROUP = "Reading the data (all models)"
_OPTIMISATION_GROUP = "Optimisation (all models)"
_SHARED_GROUP = "Network and masking (several model families)"
_WALKER_GROUP = f"Walkers ({', '.join(WALKERS)}; equation numbers are the GMH paper's)"
_FLOW_GROUP = "Flow (--model=flow)"
_SCORER_GROUP = f"Scorers ({', '.join(SCORERS)})"
_AUXILIARY_SCORER_GROUP = "The auxiliary scorer that --scorer names (gmh, multihop, flow)"
EXECUTION_GROUP = "Execution and logging (all models)"
_GROUP_ORDER = (
    MAIN_GROUP,
    DATA_GROUP,
    _OPTIMISATION_GROUP,
    _SHARED_GROUP,
    _WALKER_GROUP,
    _FLOW_GROUP,
    _SCORER_GROUP,
    _AUXILIARY_SCORER_GROUP,
    EXECUTION_GROUP,
)
_MAIN_OPTIONS = ("model", "max_minutes", "preset", "seed")
_OPTION_NAMES = tuple(dict.fromkeys([*_MAIN_OPTIONS, *get_all_options()]))

_HELP_WIDTH = 118
_HELP_INDENT = 30
_DEFINE_FUNCTIONS = {
    bool: absl_flags.DEFINE_bool,
    int: absl_flags.DEFINE_integer,
    float: absl_flags.DEFINE_float,
    str: absl_flags.DEFINE_string,
    list: absl_flags.DEFINE_multi_string,
}


@dataclasses.dataclass(frozen=True)
class Flag:
    """The declaration of a command-line flag."""

    name: str
    value_type: type  # `list` for a string flag that may be repeated.
    help: str
    default: Any = None
    required: bool = False
    default_help: str | None = None  # Describes the behaviour without the flag, if `default` is None.
    group: str = MAIN_GROUP  # The heading in the help text.


JSON = Flag("json", bool, "Print only JSON on stdout.", False)
EXECUTION = Flag(
    "execution",
    str,
    "The execution profile. It changes the speed, and no result beyond rounding."
    f" Choices: {'|'.join(config.EXECUTION_MODES)}.",
    "auto",
)
RUN = Flag("run", str, "A run directory written by `gmh train`, or `pretrained` with --data.", required=True)
PRETRAINED_DATA = Flag("data", str, "With --run=pretrained: the graph, as for `gmh train`.")
POLICY = Flag("policy", str, "For a run that was trained with a custom policy: its module:name, to import.")
DATA = Flag(
    "data",
    str,
    "A file of facts (delimited text, workbook, JSON Lines, Parquet or RDF), a directory of splits, or a benchmark.",
    required=True,
)
DATA_ROOT = Flag("data_root", str, "A directory that contains the benchmarks by name, instead of downloading them.")
ENCODING = Flag("encoding", str, "The encoding of the text files, such as cp1252 or utf-16.", default_help="UTF-8")
LABELS = Flag("labels", str, "A file of names and their display labels.", default_help="those in the data")
FILE_FLAGS = [
    Flag(
        "columns",
        str,
        "The head, relation and tail columns, comma-separated: names, or positions from 1.",
        default_help="detected",
    ),
    Flag("delimiter", str, "The character that separates the cells of a text file.", default_help="detected"),
    ENCODING,
]
GRAPH_FLAGS = [
    Flag("entities", str, "For --data: a node table with the id, name and type of each entity."),
    Flag(
        "entity_columns", str, "The id, name and type columns of --entities, comma-separated.", default_help="detected"
    ),
    Flag("extra_data", list, "A further edge file of --data, or RELATION=FILE for two columns. Repeat it for several."),
    Flag("default_relation", str, "The relation of every row of --data, which then has two columns."),
]
READING = [
    *FILE_FLAGS,
    *GRAPH_FLAGS,
    LABELS,
    Flag(
        "relations",
        str,
        "The relations to train on and evaluate, comma-separated. Paths still use the others.",
        default_help="all",
    ),
    Flag("split_seed", int, "Seed of the automatic split, for data without held-out facts.", default_help="0"),
]
DISTRIBUTED_FLAGS = [
    Flag(
        "coordinator",
        str,
        "For several processes: the HOST:PORT on which process 0 listens.",
        default_help="a single process",
    ),
    Flag("processes", int, "Required with --coordinator: the number of processes."),
    Flag("process_id", int, "Required with --coordinator: the index of this process, from 0."),
]
MAX_QUERIES = Flag(
    "max_queries",
    int,
    "Maximum number of queries to search, in descending probability of a missing answer.",
    config.MAX_QUERIES,
)
SCORER = Flag(
    "scorer",
    str,
    f"The auxiliary scorer of gmh, multihop or flow: {', '.join(SCORERS)}, none, or a run directory to take it from.",
    default_help="complex; for flow, complex or none, from the graph",
)


def list_option_flags() -> list[Flag]:
    """Returns a flag for each training option. All default to None, so that `gmh_jax.defaults` resolves them."""
    options = get_all_options()
    return [_make_option_flag(name, options[name]) for name in _OPTION_NAMES]


def select_options(flags: FlagValues) -> FlagValues:
    """Returns the values of the flags of `list_option_flags`."""
    return {name: flags[name] for name in _OPTION_NAMES}


def assign_group(group: str, flags: Iterable[Flag]) -> list[Flag]:
    """Returns copies of `flags` that the help text lists under the heading `group`."""
    return [dataclasses.replace(flag, group=group) for flag in flags]


def parse_flags(program: str, flags: Sequence[Flag], arguments: Sequence[str]) -> FlagValues:
    """Parses `arguments`. A flag on the command line overrides a --flagfile, in either order.

    Raises:
      InputError: an argument is unknown, malformed or empty, or a required flag is missing.
    """
    registry = absl_flags.FlagValues()
    for flag in flags:
        define_flag = _DEFINE_FUNCTIONS[flag.value_type]
        define_flag(flag.name, flag.default, flag.help, flag_values=registry)  # type: ignore[operator]
    try:
        positional_arguments = registry([program, *_move_flagfiles_first(arguments)])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        suggestion = format_suggestion(f"--{error.flagname}", [f"--{flag.name}" for flag in flags])
        raise InputError(f"Unknown flag --{error.flagname}.{suggestion} See `{program} --help`.") from None
    except (absl_flags.Error, UnicodeDecodeError) as error:
        raise InputError(f"{error}. See `{program} --help`.") from None
    if positional_arguments:
        raise InputError(
            f"Unexpected argument {positional_arguments[0]!r}. Flags are written --name=value; see `{program} --help`."
        )
    values = {flag.name: registry[flag.name].value for flag in flags}
    for flag in flags:
        if values[flag.name] == "" or (flag.required and values[flag.name] is None):
            raise InputError(f"--{flag.name} needs a value. {flag.help}")
    return values


def format_flag_help(flags: Sequence[Flag]) -> str:
    """Returns the help text of `flags` and of --flagfile, under the headings of their groups."""
    flags = [*flags, Flag("flagfile", str, "Read further flags from this file, one per line.")]
    sections = []
    for group in _GROUP_ORDER:
        if entries := [_format_flag_entry(flag) for flag in flags if flag.group == group]:
            sections.append("\n".join([f"{group}:", *entries]))
    return "\n\n".join(sections)


def _make_option_flag(name: str, field: dataclasses.Field) -> Flag:
    group = _choose_group(name)
    if group == _AUXILIARY_SCORER_GROUP:
        help = f"As --{field.name}."
    else:
        help = re.sub(r"`(\w+)`", r"--\1", field.metadata["help"])
    if choices := field.metadata["choices"]:
        choices += ("module:name",) if name in CUSTOMISABLE_OPTIONS else ()
        help += f" Choices: {'|'.join(choices)}."
    if group == _SHARED_GROUP:
        help += f" For {format_models(get_defaults(name))}."
    return Flag(name, type(field.default), help, default_help=format_defaults(name), group=group)


def _choose_group(name: str) -> str:
    """Returns the heading of the training option `name`, from the models that use it."""
    if name in _MAIN_OPTIONS:
        return MAIN_GROUP
    if name.startswith(SCORER_PREFIX):
        return _AUXILIARY_SCORER_GROUP
    if name == "dim":
        return _SHARED_GROUP
    groups = {MODELS: _OPTIMISATION_GROUP, WALKERS: _WALKER_GROUP, ("flow",): _FLOW_GROUP, SCORERS: _SCORER_GROUP}
    return groups.get(tuple(get_defaults(name)), _SHARED_GROUP)


def _format_flag_entry(flag: Flag) -> str:
    text = flag.help
    if flag.required:
        text += " Required."
    elif flag.default is not None or flag.default_help:
        text += f" Default: {flag.default_help or format_value(flag.default)}."
    spelling = f"--[no]{flag.name}" if flag.value_type is bool else f"--{flag.name}"
    return textwrap.fill(
        text,
        _HELP_WIDTH,
        initial_indent=f"  {spelling} ".ljust(_HELP_INDENT),
        subsequent_indent=" " * _HELP_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _move_flagfiles_first(arguments: Sequence[str]) -> list[str]:
    """Reorders `arguments`, since absl lets the last occurrence of a flag win."""
    flagfile_arguments = []
    other_arguments = []
    remaining_arguments = iter(arguments)
    for argument in remaining_arguments:
        if argument in ("--flagfile", "-flagfile"):
            flagfile_arguments.append(f"--flagfile={next(remaining_arguments, '')}")
        elif argument.startswith(("--flagfile=", "-flagfile=")):
            flagfile_arguments.append(argument)
        else:
            other_arguments.append(argument)
    return flagfile_arguments + other_arguments
