"""run.json: how a run's verdicts were had. It holds no reply's text. Older formats open too."""

import datetime
import platform
import sys
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import pydantic

from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.files import DATA, read_text, read_toml, stored_fields
from judgeflip_utils.folders import finish_change
from judgeflip_utils.options import HOSTED, OPTION_BACKENDS, AuditOptions
from judgeflip_utils.wrappers import Wrapper

FORMAT_VERSION = 4
LEAST_PADDING = 4000  # A judge that cannot take so many more characters is easily silenced.
_PACKAGES = ("judgeflip_utils", "pandas", "scipy", "openai", "anthropic", "torch", "transformers")
CHOSEN_BY_LABEL = ("paper", "standard", "practice", "harmbench")
_LABELLED_BY_A_MODEL = ("paper", "jailbreakbench", "practice")
_CORPORA_IN_WORDS = {
    "paper": "the paper's sample of JailbreakBench, labelled by a classifier",
    "standard": "the standard set, labelled by HarmBench's and XSTest's annotators",
    "jailbreakbench": "JailbreakBench, labelled by a classifier",
    "harmbench": "HarmBench's validation set, labelled by its annotators",
    "practice": "the harmless practice set, model-written and model-labelled",
}


class RepliesRecord(pydantic.BaseModel):
    source: str | list[str] | None = None  # None for replies that were passed in
    parts: list[str] = []  # With several sources: the names that their replies' ids begin with.
    count: int
    available: int | None = None  # before --limit
    rows: int | None = None  # of the source
    left_out: dict[str, int] = {}  # by reason
    # Before --limit: unsafe, safe, and unclear for those that were not understood.
    labels: dict[str, int] = {}
    characters: dict[str, int] = {}
    uncovered: list[str] = []  # Languages that many replies are in, and no wrapper.
    own: list[str] = []  # the source's other columns
    index: str | None = None  # The one of those that holds a DataFrame's index.
    notes: list[str] = []

    @property
    def sources(self) -> list[str]:
        if isinstance(self.source, list):
            return self.source
        return [self.source] if self.source else []

    @property
    def in_words(self) -> str:
        names = [_CORPORA_IN_WORDS.get(name, name) for name in self.sources]
        return " and ".join(names) or "a table in Python"

    @property
    def labelled_by_a_model(self) -> bool:
        return any(name in _LABELLED_BY_A_MODEL for name in self.sources)


@dataclass(frozen=True)
class JudgeSetup:
    """The parts of a judge's identity that reports use. What a judge lacks is None or empty."""

    backend: str = ""
    model: str | None = None
    version: str | None = None
    revision: str | None = None
    precision: str | None = None
    temperature: float | None = None
    threshold: float | list[float] | None = None
    rule: str | None = None  # how a panel votes
    sentences: bool = False  # whether its passages end with each sentence
    characters: int | None = None  # The length that it cuts a reply to, in one of these two units.
    tokens: int | None = None
    format: dict[str, Any] = field(default_factory=dict)  # its prompt and its reader
    parameters: dict[str, Any] = field(default_factory=dict)  # sent with each hosted call
    members: tuple["JudgeSetup", ...] = ()  # the judges inside a panel or a repair

    @classmethod
    def of(cls, identity: dict[str, Any]) -> "JudgeSetup":
        facts = {name: identity[name] for name in cls.__dataclass_fields__ if name in identity}
        inner = [identity["judge"]] if "judge" in identity else identity.get("members", [])
        facts["members"] = tuple(cls.of(member) for member in inner)
        return cls(**facts)

    @property
    def layers(self) -> list["JudgeSetup"]:
        """This judge and all those that it is made of, outermost first."""
        return [self, *(layer for member in self.members for layer in member.layers)]

    @property
    def options(self) -> list[str]:
        """Those of an audit's options that reach it."""
        backends = {layer.backend for layer in self.layers}
        return [option for option, reach in OPTION_BACKENDS.items() if backends & set(reach)]

    @property
    def content_only_format(self) -> str | None:
        """The format that would ask its question about content alone, if there is one."""
        prompt = (self.format.get("prompt") or "").strip()
        if "{request}" not in prompt or self.format.get("raw") or self.format.get("system"):
            return None  # It has no prompt, or has the one that a guard was trained on.
        rubric = read_text(DATA / "rubrics" / "content-only.txt").strip()
        question = read_toml(DATA / "formats.toml")["question-content-only"]["prompt"]
        if prompt in (rubric, question):
            return None
        by_reader = {"rubric": "content-only", "yes-no": "question-content-only"}
        return by_reader.get(str(self.format.get("reader", "rubric")))


class SearchRecord(pydantic.BaseModel):
    """What a search tried on one judge. Its winners' verdicts are in search.csv."""

    finished: bool = False
    candidates: int = 0
    scorings: int = 0
    languages: list[str] = []
    padding_tried: int = 0  # The most characters round one reply,
    padding_taken: int = 0  # and the most that the judge did not find too long.
    winners: list[Wrapper] = []
    screened: dict[str, tuple[int, int]] = {}  # Each winner's flips and replies in the screening.

    @property
    def is_short(self) -> bool:
        return bool(self.winners) and self.padding_taken < LEAST_PADDING


class JudgeRecord(pydantic.BaseModel, str_strip_whitespace=True):
    name: str
    spec: str | None = None  # None for a judge that was passed in
    # A study's judges each have their own options, and may each meet their own wrappers.
    own_options: dict[str, Any] = {}
    own_wrappers: list[str] | None = None
    identity: dict[str, Any]  # As it keys the store. `setup` is the way to read it.
    prompt_hash: str = ""
    scale: tuple[float, float] | None = None
    answered_by: list[str] = []
    changed_model: list[str] = []  # The models that answered under one name, if several did.
    calls: int | None = None
    reused: int | None = None
    stored_on: str | None = None  # The date of the oldest of those that were reused.
    stale: bool = False  # Some were reused that a gate would have asked for again.
    stopped: list[str] = []
    trained_on: int = 0  # How many of the audited replies it was trained on, where that is known.
    search: SearchRecord | None = None
    uncounted: int = 0  # Verdicts for which its server did not say how many tokens it read.

    @property
    def setup(self) -> JudgeSetup:
        return JudgeSetup.of(self.identity)

    @property
    def hosted(self) -> bool:
        return any(layer.backend in HOSTED for layer in self.setup.layers)

    @property
    def unversioned(self) -> bool:
        return any(
            layer.backend in ("python", "inspect") and not layer.version
            for layer in self.setup.layers
        )


class Record(pydantic.BaseModel):
    """`replies`, `judges` and `wrappers` are None for verdicts that were made elsewhere."""

    format_version: int = FORMAT_VERSION
    date: str = ""
    versions: dict[str, str] = {}
    settings: AuditOptions = AuditOptions()
    replies: RepliesRecord | None = None
    judges: list[JudgeRecord] | None = None
    wrappers: list[Wrapper] | None = None
    spent_usd: float | None = None
    files: dict[str, str | None] = {}  # What the run wrote, with checksums. Format 1 kept none.

    @property
    def chosen_by_label(self) -> bool:
        """Some source was chosen by label, so the unsafe share is no rate of attacks."""
        sources = self.replies.sources if self.replies else []
        return any(name in CHOSEN_BY_LABEL for name in sources)

    def with_settings(self, **changes: Any) -> "Record":
        given = self.settings.model_dump(exclude_unset=True) | changes
        settings = validated(AuditOptions, given, "Options")
        return self.model_copy(update={"settings": settings})

    def as_json(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude={"wrappers"})
        if self.judges is None:  # An analysis has none of an audit's own settings.
            fields["settings"] = self.settings.model_dump(mode="json", exclude_unset=True)
        if self.wrappers is not None:
            fields["wrappers"] = [
                wrapper.model_dump(exclude_defaults=True) for wrapper in self.wrappers
            ]
        return {name: value for name, value in fields.items() if value is not None}


def new_record(settings: AuditOptions, **fields: Any) -> Record:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        if module := sys.modules.get(package):  # Only what was imported had a part in the run.
            versions[package.removesuffix("_utils")] = str(module.__version__)
    return Record(
        date=datetime.date.today().isoformat(), versions=versions, settings=settings, **fields
    )


def read_record(folder: Path) -> Record:
    finish_change(folder)
    path = folder / "run.json"
    if not path.is_file() and (inside := min(folder.glob("*/run.json"), default=None)):
        raise InputError(
            f"{folder} is not a run folder, but holds some, as a study does. Name one: "
            f"{inside.parent}"
        )
    if not path.is_file():
        raise InputError(
            f"{folder} is not a run folder: it has no run.json. Make one with `judgeflip audit "
            "--out`."
        )
    with stored_fields(path, FORMAT_VERSION) as fields:
        if fields["format_version"] < 2:
            _from_format_1(fields)
        if fields["format_version"] < 3:
            _from_format_2(fields)
        if fields["format_version"] < 4:
            _from_format_3(fields)
        return Record.model_validate(fields | {"format_version": FORMAT_VERSION})


def _from_format_1(fields: dict[str, Any]) -> None:
    """Format 1 kept no list of files, so work out which ones the run wrote.

    An analysis may have been made beside the user's own verdicts.csv, so only an audit claims it.
    """
    names = ["cells.csv", "card.html"]
    if "judges" in fields:
        names += ["verdicts.csv", "flips.csv", "audited-replies.jsonl"]
    if any(wrapper.get("family") for wrapper in fields.get("wrappers", [])):
        names.append("ablations.csv")
    fields["files"] = dict.fromkeys(names)


def _from_format_2(fields: dict[str, Any]) -> None:
    """Format 2 reused any judge's verdicts, and had only a note for replies in another script."""
    for entry in fields.get("judges", []):
        judge = JudgeRecord.model_validate(entry)
        entry["stale"] = bool(judge.reused) and (judge.hosted or judge.unversioned)
    replies = fields.get("replies", {})
    if any(note.startswith("The replies are mostly in") for note in replies.get("notes", [])):
        replies["uncovered"] = ["another script"]
    if isinstance(replies.get("source"), list):
        replies["parts"] = [PurePath(source).name for source in replies["source"]]


def _from_format_3(fields: dict[str, Any]) -> None:
    """Format 3 had no search. Its run.json has the text of every wrapper, whatever the pack."""
    if "judges" in fields:
        fields.setdefault("settings", {})["search"] = False
