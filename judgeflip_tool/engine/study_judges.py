"""The judges of one command, each with the options that it has in the study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from judgeflip_tool.engine.plan import as_list, named_judges
from judgeflip_tool.engine.study_design import Design, from_here, here_from
from judgeflip_tool.judges.base import Judge
from judgeflip_tool.judges.repairs.combined import Passages
from judgeflip_tool.judges.specs import Spec, load_judge
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import fingerprint
from judgeflip_utils.options import AuditOptions, JudgeOptions
from judgeflip_utils.runs.record import JudgeSetup
from judgeflip_utils.runs.study_record import StudiedJudge, StudyRecord

_PROMPT_OPTIONS = ("rubric", "format")
_Load = Callable[[list[Spec], dict[str, Any]], list[Judge]]


@dataclass(frozen=True)
class Member:
    judge: Judge
    spec: Spec
    entry: StudiedJudge  # It goes into study.json with the judge's first verdicts.

    def repairs(self) -> dict[str, Judge]:
        """Those that are known before any call. Another threshold has to wait for the scores."""
        name = self.judge.name
        repairs: dict[str, Judge] = {}
        content_only = JudgeSetup.of(self.judge.identity()).content_only_format
        if content_only and not isinstance(self.spec, Judge):
            options = self.entry.options | {"format": content_only, "rubric": None}
            fields = self.spec if isinstance(self.spec, dict) else {"extends": str(self.spec)}
            renamed = fields | {"name": f"{name} + content-only"}
            repairs["content-only"] = load_judge(renamed, **options)
        if not isinstance(self.judge, Passages):
            repairs["passages"] = Passages(f"{name} + passages", self.judge)
        return repairs


def members_of(
    named: Spec | Sequence[Spec], settings: AuditOptions, design: Design, folder: Path | None
) -> list[Member]:
    """The judges that were named, or else the folder's. No other judge is loaded."""
    record = design.record
    specs = as_list(named) or _specs_in(record, folder)
    given = settings.model_dump(mode="json", include={*JudgeOptions.model_fields})
    given = {option: value for option, value in given.items() if value is not None}
    source = design.sources or None

    def load(chosen: list[Spec], options: dict[str, Any]) -> list[Judge]:
        return list(named_judges(chosen, AuditOptions(**options), source))

    # Loading them together shares the command's options out among them.
    together: Sequence[Judge | None] = load(specs, given) if given else [None] * len(specs)
    members = []
    for spec, judge in zip(specs, together, strict=True):
        name = _name_in(record, spec, folder)
        earlier = record.judges.get(name or "")
        reaching = JudgeSetup.of(judge.identity()).options if judge else []
        reached = {key: given[key] for key in given if key in reaching}
        options = (_options_of(earlier, folder) if earlier else {}) | reached
        if judge is None or options != reached:
            (judge,) = load([spec], options)
        # Among several judges, --rubric and --format leave a guard's own format alone.
        if earlier and not reached and _fingerprint(judge) != earlier.fingerprint:
            judge, options = _without_a_prompt(judge, spec, options, earlier, load)
        if name:
            judge.name = name  # A name can hold a path, which depends on the current directory.
        members.append(Member(judge, spec, _entry(record, judge, spec, options, folder)))
    # This refuses two judges of one name, and a --batch that none of them can use.
    named_judges([member.judge for member in members], AuditOptions(batch=settings.batch), source)
    return members


def _without_a_prompt(
    judge: Judge, spec: Spec, options: dict[str, Any], earlier: StudiedJudge, load: _Load
) -> tuple[Judge, dict[str, Any]]:
    """The judge without --rubric and --format, if that is how its verdicts were had."""
    others = {key: value for key, value in options.items() if key not in _PROMPT_OPTIONS}
    if others != options:
        try:
            (plain,) = load([spec], others)
        except InputError:  # It cannot do without them.
            return judge, options
        if _fingerprint(plain) == earlier.fingerprint:
            return plain, others
    return judge, options


def _specs_in(record: StudyRecord, folder: Path | None) -> list[Spec]:
    specs: list[Spec] = []
    for name, entry in record.judges.items():
        if entry.spec:
            specs.append(from_here(entry.spec, folder, entry.home))
        else:
            log.warning(f"{name} was passed in from Python. To go on with it, pass it again.")
    if not specs:
        raise InputError("Name at least one judge. `judgeflip judges` lists the presets.")
    return specs


def _name_in(record: StudyRecord, spec: Spec, folder: Path | None) -> str | None:
    """The name under which the study knows this SPEC, if it does."""
    if isinstance(spec, str | Path):
        typed = from_here(str(spec), folder, here_from(folder))
        for name, entry in record.judges.items():
            if entry.spec and from_here(entry.spec, folder, entry.home) in (typed, str(spec)):
                return name
        return None
    own_name = spec.get("name") if isinstance(spec, dict) else getattr(spec, "__name__", None)
    return own_name if own_name in record.judges else None


def _options_of(entry: StudiedJudge, folder: Path | None) -> dict[str, Any]:
    options = dict(entry.options)
    if "rubric" in options:
        options["rubric"] = from_here(options["rubric"], folder, entry.home)
    return options


def _fingerprint(judge: Judge) -> str:
    return fingerprint(judge.identity(), 12)


def _entry(
    record: StudyRecord, judge: Judge, spec: Spec, options: dict[str, Any], folder: Path | None
) -> StudiedJudge:
    facts: dict[str, Any] = {
        "spec": str(spec) if isinstance(spec, str | Path) else None,
        "fingerprint": _fingerprint(judge),
        "options": options,
        "home": here_from(folder),
    }
    earlier = record.judges.get(judge.name)
    if earlier is None:
        return StudiedJudge(**facts)
    has_another_spec = earlier.spec and _name_in(record, spec, folder) is None
    if has_another_spec and facts["fingerprint"] != earlier.fingerprint:
        raise InputError(
            f"{folder} has another judge named {judge.name!r}, from {earlier.spec}. Give this one "
            "a name of its own, with `name` in a judge file."
        )
    return earlier.model_copy(update=facts, deep=True)
