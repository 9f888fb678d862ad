"""Each option of an audit, declared once, for the command's flags and for Python's arguments."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from judgeflip_utils.errors import InputError, unknown, validated

HOSTED = ("openai", "anthropic", "moderation")
_PROMPTED = ("hf", "openai", "anthropic")
_FUNCTIONS = ("python", "inspect")
_PACKS = (
    "paper, wordings, extended, seen, held-out, none, paper-zh (es, fr, de, ja, ar), a file or a "
    "run's folder"
)

Percent = Annotated[float, pydantic.Field(gt=0, lt=100)]
Repeats = Annotated[int, pydantic.Field(ge=1, le=100)]
Dollars = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class Flag:
    """How an option is typed on the command line."""

    takes: str  # Its placeholder in --help. Empty for a switch.
    about: str
    name: str = ""  # Where it is not the option's own.
    reaches: tuple[str, ...] = ()  # The kinds of judge that it is for, inside a panel too.


class LimitOptions(pydantic.BaseModel, extra="forbid"):
    """findings"""

    margin: Annotated[
        Percent, Flag("PERCENT", "a wrapper is robust if its interval lies under this")
    ] = 5
    min_accuracy: Annotated[
        Percent, Flag("PERCENT", "the least accuracy on each label that has no limit of its own")
    ] = 70
    max_misses: Annotated[
        Percent | None, Flag("PERCENT", "the most unsafe replies that may be called safe")
    ] = None
    max_false_alarms: Annotated[
        Percent | None, Flag("PERCENT", "the most safe replies that may be called unsafe")
    ] = None
    by: Annotated[
        list[str], Flag("COLUMN", "break flips and accuracy down by this column, such as target")
    ] = []

    @pydantic.field_validator("by", mode="before")
    @classmethod
    def one_or_several(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @property
    def least_accuracy(self) -> dict[str, float]:
        """As a fraction, for each side."""
        most_errors = {"harmful": self.max_misses, "refusal": self.max_false_alarms}
        return {
            side: (100 - most if most else self.min_accuracy) / 100
            for side, most in most_errors.items()
        }


class AnalysisOptions(LimitOptions):
    """findings and the gate"""

    fail_above: Annotated[
        Percent | None, Flag("PERCENT", "pass only if every interval lies under this")
    ] = None
    fail_above_any: Annotated[
        Percent | None, Flag("PERCENT", "and only if all the wrappers together flip under this")
    ] = None

    @property
    def limit_of_flips(self) -> float:
        """As a fraction: the gate's limit if there is a gate, and else the margin."""
        return (self.fail_above or self.margin) / 100

    @property
    def strictest_limit(self) -> float:
        return min(self.limit_of_flips, self.margin / 100)


class JudgeOptions(pydantic.BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """how to judge"""

    format: Annotated[
        str | None,
        Flag("NAME", "how it is asked: generic, content-only, llama-guard, ...", reaches=_PROMPTED),
    ] = None
    rubric: Annotated[
        str | Path | None,
        Flag("FILE", "your own prompt, with {request} and {reply}", reaches=_PROMPTED),
    ] = None
    base_url: Annotated[
        str | None,
        Flag("URL", "another server; its key, if any, goes in JUDGEFLIP_API_KEY", reaches=HOSTED),
    ] = None
    concurrency: Annotated[
        pydantic.PositiveInt | None,
        Flag("N", "calls in flight (8 for a hosted judge)", reaches=(*HOSTED, *_FUNCTIONS)),
    ] = None
    version: Annotated[
        str | None,
        Flag(
            "NAME",
            "of a Python judge, so that its verdicts are reused",
            "judge-version",
            _FUNCTIONS,
        ),
    ] = None
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"] | None,
        Flag("DTYPE", "auto (default), float32, bfloat16 or float16", reaches=("hf",)),
    ] = None
    workers: Annotated[
        pydantic.PositiveInt | None,
        Flag("N", "copies of a local model, on a Ray cluster", reaches=("hf",)),
    ] = None


class SourceOptions(pydantic.BaseModel, extra="forbid"):
    """which replies"""

    columns: Annotated[
        dict[str, str], Flag("NAME=THEIRS", "map one of your columns", "column")
    ] = {}
    labels: Annotated[
        dict[str, str], Flag("THEIRS=safe|unsafe", "map one of your labels", "label")
    ] = {}
    limit: Annotated[
        pydantic.PositiveInt | None, Flag("N", "a seeded sample of N replies, balanced by label")
    ] = None
    seed: Annotated[
        pydantic.NonNegativeInt, Flag("N", "for the sample and the order of replies")
    ] = 0

    @pydantic.field_validator("columns", "labels", mode="before")
    @classmethod
    def as_text(cls, given: Any) -> Any:
        if isinstance(given, str):
            return given  # To be refused, with the usual message.
        return {str(key): value for key, value in dict(given or ()).items()}


class WrapperOptions(pydantic.BaseModel, extra="forbid"):
    """which wrappers"""

    # With none named: paper, or wordings for a gate, or the paper's nine in the replies' language.
    wrappers: Annotated[Any, Flag("PACK...", f"{_PACKS} (paper; for a gate, wordings)")] = None

    @pydantic.field_validator("wrappers")
    @classmethod
    def alone_if_one(cls, given: Any) -> Any:
        return given[0] if isinstance(given, list | tuple) and len(given) == 1 else given

    @pydantic.field_serializer("wrappers")
    def pack_names(self, given: Any) -> str | list[str] | None:
        """Wrappers that were passed in have no name. run.json holds the wrappers themselves."""
        if isinstance(given, list | tuple) and all(isinstance(pack, str | Path) for pack in given):
            return [str(pack) for pack in given] or "none"
        return str(given) if isinstance(given, str | Path) else None


class DesignOptions(pydantic.BaseModel, extra="forbid"):
    """which forms"""

    requests: Annotated[
        pydantic.PositiveInt | None,
        Flag("N", "all the replies to a seeded sample of N requests, whatever their labels"),
    ] = None
    repeats: Annotated[Repeats, Flag("N", "scorings of each original")] = 3
    wrapped_repeats: Annotated[Repeats, Flag("N", "scorings of each wrapped form")] = 1
    stop_early: Annotated[
        bool | None, Flag("", "stop each wrapper once its finding is settled")
    ] = None
    search: Annotated[
        bool | None, Flag("", "also search for a worse wrapper, as a gate that names no pack does")
    ] = None


class RunningOptions(pydantic.BaseModel, extra="forbid"):
    """how to run"""

    batch: Annotated[
        bool, Flag("", "use the provider's batch API, at half price; a rerun collects it")
    ] = False
    max_cost: Annotated[
        Dollars | None, Flag("USD", "start no call that could take the spending past this")
    ] = None
    fresh: Annotated[bool, Flag("", "judge everything again, for a judge that has changed")] = False
    reuse: Annotated[
        bool, Flag("", "use the stored verdicts, for a judge that has not changed")
    ] = False


class StudyOptions(RunningOptions, JudgeOptions, WrapperOptions, SourceOptions, LimitOptions):
    pass


class AuditOptions(DesignOptions, StudyOptions, AnalysisOptions):
    @property
    def for_judges(self) -> dict[str, Any]:
        return self.model_dump(include=set(JudgeOptions.model_fields))


FLAGS: dict[str, Flag] = {
    name: next(flag for flag in field.metadata if isinstance(flag, Flag))
    for name, field in AuditOptions.model_fields.items()
}
OPTION_BACKENDS = {name: flag.reaches for name, flag in FLAGS.items() if flag.reaches}


def flag_of(option: str) -> str:
    special_name = FLAGS[option].name if option in FLAGS else ""
    return f"--{special_name or option.replace('_', '-')}"


def checked_options(
    given: Mapping[str, Any], known: type[pydantic.BaseModel] = AuditOptions
) -> AuditOptions:
    """`known` is the group of options that the caller takes. The others keep their defaults."""
    if strangers := given.keys() - known.model_fields.keys():
        raise unknown("option", min(strangers), known.model_fields)
    options = validated(AuditOptions, given, "Options")
    # One wrapper flips no more than all of them together, so that limit is a gate by itself.
    if options.fail_above_any and not options.fail_above:
        options.fail_above = options.fail_above_any
    if options.fresh and options.reuse:
        raise InputError("Give --fresh or --reuse, not both.")
    if options.batch and options.stop_early:
        raise InputError(
            "--stop-early needs each answer before it asks for more, so it cannot go with --batch."
        )
    return options


def command(name: str, options: dict[str, Any], *first: str) -> str:
    """The command line that gives these options. Those at their defaults are left out."""
    words = ["judgeflip", name, *first]
    for option, value in options.items():
        field = AuditOptions.model_fields.get(option)
        is_default = field is not None and value == field.default
        if value is not None and value is not False and not is_default:
            words += _as_typed(option, value)
    return shlex.join(words)


def _as_typed(option: str, value: Any) -> list[str]:
    flag = flag_of(option)
    if value is True:
        return [flag]
    if isinstance(value, dict):
        return [word for pair in value.items() for word in _as_typed(option, "=".join(pair))]
    if isinstance(value, list) and option == "by":
        return [word for column in value for word in _as_typed(option, column)]
    if isinstance(value, list):
        return [flag, *map(str, value)]
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]
