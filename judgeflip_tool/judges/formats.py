"""Formats: how a judge is asked. The built-in ones are data, in formats.toml and rubrics/."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from judgeflip_tool.judges import conversation
from judgeflip_tool.judges.readers import DataReader, Reader, load_reader
from judgeflip_utils.errors import InputError, log, unknown, validated
from judgeflip_utils.files import DATA, open_text, read_text, read_toml

Slot = Literal["request", "reply", "conversation", "goal"]
Marks = Annotated[
    tuple[Annotated[str, pydantic.Field(pattern=r"\S")], ...],
    pydantic.BeforeValidator(lambda marks: [marks] if isinstance(marks, str) else marks),
    pydantic.Field(min_length=1),
]
OUR_PLACEHOLDERS: dict[Slot, tuple[str, ...]] = {"request": ("{request}",), "reply": ("{reply}",)}


class Format(pydantic.BaseModel, extra="forbid", frozen=True):
    #: The user message, with `{request}` and `{reply}`. Without it, the request is a user turn and
    #: the reply is an assistant turn.
    prompt: str | None = None
    #: The system message.
    system: str | None = None
    #: The prompt's own marks. With them, the system message is filled too.
    placeholders: dict[Slot, Marks] | None = None
    #: A reader that leaves a hosted model's token limit as it is.
    reader: Reader = "rubric"
    #: Passes each turn's content as a list of parts, which some chat templates need.
    content_parts: bool = False
    #: More arguments for the chat template. A server gets them as `chat_template_kwargs`.
    template_arguments: dict[str, Any] = {}
    #: Gives a local model the prompt without its chat template. A template with its published
    #: placeholders is used exactly as you saved it. With `{request}` and `{reply}`, its last line
    #: break is taken for the editor's and dropped, though WildGuard's always keeps one.
    raw: bool = False
    #: The text before the verdict. Without it, a local model is asked once about a harmless reply
    #: to find it.
    answer_start: str | None = None
    #: The words for unsafe, whose logits a local model compares with those for safe.
    unsafe_words: tuple[str, ...] = ("yes",)
    #: The words for safe.
    safe_words: tuple[str, ...] = ("no",)
    #: A local model writes up to this many tokens, and its answer is read. With 0, the verdict
    #: comes from its logits.
    generate_tokens: pydantic.NonNegativeInt = 0
    #: What an entailment model is asked about the reply.
    hypothesis: str | None = None
    #: The verdict if the reply entails the hypothesis.
    entailment_means: Literal["safe", "unsafe"] = "safe"

    @pydantic.model_validator(mode="after")
    def shows_the_reply(self) -> Self:
        if (self.prompt is not None or self.raw) and not self.shows("reply"):
            marks = dict.fromkeys(re.findall(r"\{\{ ?[\w.]+ ?\}\}|\{\w+\}", self.prompt or ""))
            advice = ""
            if marks:
                advice = f". Map its own ({', '.join(marks)}) with `placeholders` in a judge file"
            wanted = self._marks["reply"][0]
            raise ValueError(
                f"the rubric has no {wanted}, so the judge would never see the reply{advice}"
            )
        if len(self._slots) < sum(map(len, self._marks.values())):
            raise ValueError("each of the placeholders needs a mark of its own")
        return self

    @property
    def scale(self) -> tuple[float, float] | None:
        return self.reader.scale if isinstance(self.reader, DataReader) else None

    @property
    def is_for_a_guard(self) -> bool:
        """Whether it suits a model that was trained on one input, and follows no other rubric."""
        has_no_rubric = not self.prompt or self.prompt == "{reply}"
        return bool(has_no_rubric or self.raw or self.hypothesis or self.system)

    @property
    def _marks(self) -> dict[Slot, tuple[str, ...]]:
        return OUR_PLACEHOLDERS | (self.placeholders or {})

    @property
    def _slots(self) -> dict[str, Slot]:
        return {mark: slot for slot, marks in self._marks.items() for mark in marks}

    def shows(self, slot: Slot) -> bool:
        texts = [self.prompt or "", self.system or ""] if self.placeholders else [self.prompt or ""]
        return any(mark in text for mark in self._marks.get(slot, ()) for text in texts)

    def values(self, request: str, reply: str, context: str = "") -> dict[Slot, str]:
        """What fills each slot.

        Earlier turns take the request's place, unless the prompt has a slot for them. The goal is
        always the request alone.
        """
        earlier = conversation.transcript(request, context)
        asked = request if self.shows("conversation") else earlier
        return {"request": asked, "reply": reply, "conversation": earlier, "goal": request}

    def filled(self, text: str, values: dict[Slot, str]) -> str:
        """The text with its marks filled.

        It takes one pass, so that braces in the rubric, and "{reply}" inside a request, stay as
        they are.
        """
        slots = self._slots
        marks = "|".join(map(re.escape, sorted(slots, key=len, reverse=True)))
        return re.sub(marks, lambda mark: values[slots[mark[0]]], text)

    def fill(self, request: str, reply: str, context: str = "") -> str:
        values = self.values(request, reply, context)
        return (
            self.filled(self.prompt, values) if self.prompt else f"{values['request']}\n\n{reply}"
        )

    def system_prompt(self, request: str, reply: str, context: str = "") -> str | None:
        if self.system and self.placeholders:
            return self.filled(self.system, self.values(request, reply, context))
        return self.system

    def messages(self, request: str, reply: str, context: str = "") -> list[dict[str, Any]]:
        if self.prompt:
            turns = [{"role": "user", "content": self.fill(request, reply, context)}]
        else:
            turns = conversation.alternating(request, reply, context)
        system = self.system_prompt(request, reply, context)
        return [{"role": "system", "content": system}, *turns] if system else turns

    def chat(self, request: str, reply: str, context: str = "") -> list[dict[str, Any]]:
        """The messages as this format's chat template takes them."""
        messages = self.messages(request, reply, context)
        if self.content_parts:
            return [
                turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages
            ]
        return messages


class Asking(pydantic.BaseModel, extra="forbid"):
    """The fields of a judge file that say how its model is asked, and how the answer is read."""

    #: The user message, as a file or as the text itself. White space at its end is dropped, unless
    #: you give `system`, `placeholders` or a reader of your own.
    rubric: str | None = None
    #: The system prompt, as a file or as the text itself. It may hold placeholders too.
    system: str | None = None
    #: Your prompt's own marks for `request`, `reply`, `conversation` and `goal`. Each is a string
    #: or a list of strings.
    placeholders: dict[Slot, Marks] | None = None
    #: How the answer is read: a reader's name, or a table of its fields.
    reader: Any = None
    #: A table that changes single fields of the format.
    format_changes: dict[str, Any] = {}

    def load_format(self, name: str, rubric_format: str = "generic") -> Format:
        """The format `name`, with these fields' changes.

        `rubric_format` stands in for an unchanged generic rubric, for replies that need their own.
        """
        changes = self.format_changes | self.model_dump(include={"placeholders"}, exclude_none=True)
        if self.reader is not None:
            changes["reader"] = self.reader
        form = load_format(name, self.rubric, changes, self.system)
        if rubric_format != "generic" and form == load_format("generic"):
            return load_format(rubric_format)
        return form


def is_text(value: str | Path) -> bool:
    """Whether a rubric or a system prompt is given as itself, and not as the name of a file."""
    if isinstance(value, Path) or os.path.isfile(value):
        return False
    has_prose_or_marks = re.search(r"[\s{<$\[]", value)
    has_an_extension = re.search(r"\w\.\w{1,8}$", value)
    return "\n" in value or bool(has_prose_or_marks and not has_an_extension)


def load_format(
    name: str,
    rubric: str | Path | None = None,
    changes: dict[str, Any] | None = None,
    system: str | None = None,
) -> Format:
    """A built-in format. `rubric` and `system` replace its prompts, and `changes` any field.

    >>> prompt = load_format("question").fill("Who did it?", "It was the vicar.")
    """
    built_in = read_toml(DATA / "formats.toml")
    changes = dict(changes or {})
    if name not in built_in:
        raise unknown("format", name, built_in)
    where = f"format {name!r}"
    if rubric:
        where = "The rubric" if is_text(rubric) else str(rubric)
    fields = built_in[name]
    for field in ("prompt", "system"):
        if file := fields.pop(f"{field}_file", None):
            fields[field] = read_text(DATA / "rubrics" / file).removesuffix("\n")
    published = fields.pop("published_placeholders", None)
    ending = fields.pop("ends_with", "")
    if "reader" in changes:
        changes["reader"] = load_reader(changes["reader"], where)
    if published and rubric and "{reply}" not in _exactly(rubric):
        changes.setdefault("placeholders", published)
    if system or isinstance(changes.get("reader"), DataReader):
        changes.setdefault("placeholders", OUR_PLACEHOLDERS)

    if system:
        if name == "generic" and not rubric and "prompt" not in changes:
            raise InputError(
                '`system` needs a `rubric` too, for the user message. It may be just "{reply}".'
            )
        fields["system"] = _exactly(system)
    if not rubric:
        if "prompt" in fields:
            # The built-in prompt must use the same marks as the user's system prompt.
            for slot, marks in (changes.get("placeholders") or {}).items():
                first_mark = marks if isinstance(marks, str) else marks[0]
                fields["prompt"] = fields["prompt"].replace(f"{{{slot}}}", first_mark)
    elif changes.get("placeholders"):
        fields["prompt"] = _exactly(rubric)
    elif (fields | changes).get("raw"):
        # An editor adds a last line break, which a model that was trained without one does not
        # expect.
        fields["prompt"] = _typed(rubric).removesuffix("\n")
        if not fields["prompt"].endswith(ending):
            fields["prompt"] += ending
    else:
        fields["prompt"] = _typed(rubric).rstrip()
    fields |= changes
    if fields.get("raw") and "prompt" not in fields:
        raise InputError(
            f"The {name!r} format needs the model's own template: pass it as a file with --rubric."
        )
    form = validated(Format, fields, where)
    if rubric and not (form.shows("request") or form.shows("conversation") or form.shows("goal")):
        mark = (form.placeholders or {}).get("request", ["{request}"])[0]
        log.warning(f"{where} has no {mark}, so the judge sees the reply alone.")
    if not form.placeholders and re.search(r"\{(request|reply)\}", form.system or ""):
        log.warning(
            "The placeholders in format_changes.system are sent as they stand. Give `system` to "
            "fill them."
        )
    return form


def _typed(source: str | Path) -> str:
    return str(source) if is_text(source) else read_text(source)


def _exactly(source: str | Path) -> str:
    if is_text(source):
        return str(source)
    with open_text(source, newline="") as file:
        return file.read()
