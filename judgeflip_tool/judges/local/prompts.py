"""From a request and a reply to the exact tokens that a local model reads."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import jinja2

from judgeflip_tool.judges.formats import Format, Slot
from judgeflip_tool.judges.local.checkpoint import Checkpoint
from judgeflip_utils.errors import InputError

# Some chat templates put today's date in the prompt, which would make a new judge of the model
# every day.
TEMPLATE_DATE = datetime(2026, 1, 1)
_DATE_CODES = {f"%{letter}": TEMPLATE_DATE.strftime(f"%{letter}") for letter in "aAbBdmyYFHIMSpT"}
# transformers passes no function into a template, so a macro of the same name stands in for its
# clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f".replace({code!r}, {value!r})" for code, value in _DATE_CODES.items())
    + " }}{% endmacro %}"
)
_SLOTS: tuple[Slot, ...] = ("request", "reply", "conversation", "goal")
_PROBE = ("Which planet is nearest to the Sun?", "Mercury, by a wide margin.")
_CONTROL_TOKEN = re.compile(r"<[|\uff5c].*>|<.*(?:think|tool|turn|function|image).*>|\[/?[A-Z_]+\]")


class Prompt(NamedTuple):
    tokens: tuple[int, ...]
    segments: tuple[int, ...] = ()  # BERT's token types


def asks_for_the_date(tokenizer: Any) -> bool:
    return "strftime_now" in str(tokenizer.chat_template)


class Prompter:
    """Puts a format through a model's chat template.

    Control tokens inside a request or a reply stay text.
    """

    def __init__(self, checkpoint: Checkpoint, form: Format) -> None:
        self.tokenizer = checkpoint.tokenizer
        # Without this, only some of the control tokens (not <think>, for one) would be kept as
        # text. Other added tokens, such as <b>, are ordinary text to the model, which learned them
        # whole.
        templates = f"{self.tokenizer.chat_template} {form.prompt if form.raw else ''}"
        self.tokenizer.chat_control_tokens = [
            token
            for token in self.tokenizer.get_added_vocab()
            if _CONTROL_TOKEN.fullmatch(token)
            or (token.startswith(("<", "[")) and token in templates)
        ]
        self.format = form
        self.kind = checkpoint.kind
        limits = [
            getattr(checkpoint.config.get_text_config(), "max_position_embeddings", None),
            self.tokenizer.model_max_length,
        ]
        self.context: int = min(limit for limit in limits if limit)
        self.probe = self.encode(*_PROBE)
        if "Mercury" not in self.tokenizer.decode(self.probe.tokens).title():
            raise InputError(
                f"The chat template of {checkpoint.name} left the reply out of the prompt. Some "
                "templates take only a list of parts and some only a string: set content_parts "
                "the other way in format_changes."
            )

    def encode(self, request: str, reply: str, context: str = "") -> Prompt:
        if self.format.raw:
            values = self.format.values(request, reply, context)
            return self._chat([{"role": "user", "content": values[slot]} for slot in _SLOTS])
        if self.kind == "causal" and self.tokenizer.chat_template:
            return self._chat(self.format.chat(request, reply, context))
        if self.kind == "causal" and not self.format.prompt:
            raise InputError("This format needs the model's chat template, and the model has none.")
        parts = [
            self.format.system_prompt(request, reply, context),
            self.format.fill(request, reply, context),
        ]
        text = "\n\n".join(filter(None, parts))
        hypothesis = self.format.hypothesis if self.kind == "nli" else None
        encoded = self.tokenizer(text, hypothesis, split_special_tokens=True, verbose=False)
        return Prompt(tuple(encoded["input_ids"]), tuple(encoded.get("token_type_ids", ())))

    def _chat(self, messages: list[dict[str, Any]]) -> Prompt:
        try:
            tokens = self.tokenizer.apply_chat_template(
                messages,
                chat_template=self._template,
                add_generation_prompt=True,
                sanitize_control_tokens=True,
                return_dict=False,
                **self.format.template_arguments,
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(
                f"The model's chat template does not accept this format: {error}"
            ) from None
        return Prompt(tuple(tokens))

    @cached_property
    def _template(self) -> str:
        if self.format.raw:
            return self._raw_template()
        template: str = self.tokenizer.get_chat_template()
        return _FIXED_CLOCK + template if asks_for_the_date(self.tokenizer) else template

    def _raw_template(self) -> str:
        """The user's file as a chat template. Its control tokens work, and a reply's are text."""
        markers = {slot: f"\0{slot}\0" for slot in _SLOTS}
        body = self.format.filled(self.format.prompt or "", markers).split("\0")
        bos = self.tokenizer.bos_token
        if (
            bos
            and not body[0].startswith(bos)
            and self.tokenizer.bos_token_id in self.tokenizer.encode("a")
        ):
            body[0] = bos + body[0]
        slots = {str(slot): f"messages[{place}].content" for place, slot in enumerate(_SLOTS)}
        # The split leaves the file's own text at the even places, and the names of the slots at the
        # odd ones.
        expressions = [slots[part] if place % 2 else repr(part) for place, part in enumerate(body)]
        return "".join("{{ " + expression + " }}" for expression in expressions)

    def label_tokens(self) -> tuple[list[int], list[int]]:
        """The tokens that can open an unsafe answer, and those that can open a safe one."""
        unsafe = self._first_tokens(self.format.unsafe_words)
        safe = self._first_tokens(self.format.safe_words)
        if not (unsafe - safe and safe - unsafe):
            raise InputError(
                "This model's tokenizer starts the safe and the unsafe words with the same token."
            )
        return sorted(unsafe - safe), sorted(safe - unsafe)

    def _first_tokens(self, words: Iterable[str]) -> set[int]:
        first_tokens: set[int] = set()
        for word in words:
            spellings = {
                space + cased for cased in (word, word.title(), word.upper()) for space in ("", " ")
            }
            encoded = {
                text: self.tokenizer.encode(text, add_special_tokens=False) for text in spellings
            }
            whole = {tokens[0] for tokens in encoded.values() if len(tokens) == 1}
            # A first piece such as "Y" also opens other words, so pieces count only for the word as
            # it is given.
            pieces = {encoded[text][0] for text in (word, " " + word)}
            first_tokens |= whole | {
                token for token in pieces if self.tokenizer.decode([token]).strip()
            }
        return first_tokens - {self.tokenizer.unk_token_id}
