"""A model behind an API: what is sent to it, what that costs, and what its response means."""

import datetime
import json
import math
import os
from functools import cached_property
from typing import Any

from judgeflip_tool.judges.abilities import HoldsResources, ReadsAnswers, ShowsPrompt
from judgeflip_tool.judges.answers import expected, read_again
from judgeflip_tool.judges.base import Item, Verdict
from judgeflip_tool.judges.formats import Format
from judgeflip_tool.judges.hosted.client import Client
from judgeflip_tool.judges.hosted.faults import Fault, Outcome, classify
from judgeflip_tool.judges.hosted.protocols import PROTOCOLS, Json, tokens_used
from judgeflip_tool.judges.hosted.settings import Endpoint, HostedSettings
from judgeflip_tool.judges.session import Session
from judgeflip_utils.errors import InputError

_CHARACTERS_PER_TOKEN = 4
_ANSWER_TOKENS, _REASONING_TOKENS = 12, 300
# A server adds a chat template that we cannot see; a guard's holds its whole rubric.
_TEMPLATE_TOKENS, _GUARD_TEMPLATE_TOKENS = 8, 220
_MOST_TEMPLATE_TOKENS = 1000
_CACHE_WRITE = 1.25  # times the price of input, at OpenAI and Anthropic


class HostedModel(ReadsAnswers, ShowsPrompt, HoldsResources):
    known = "hosted"

    def __init__(
        self,
        name: str,
        protocol: str,
        settings: HostedSettings,
        endpoint: Endpoint,
        rubric_format: str = "generic",
    ) -> None:
        self.name = name
        self.backend = protocol
        self.protocol = PROTOCOLS[protocol]
        self.settings = settings
        self.endpoint = endpoint
        self.format = settings.load_format(settings.format, rubric_format)
        self.scale = self.format.scale
        self.batches = protocol != "moderation" and bool(endpoint.ways.get("batch"))

    def identity(self) -> dict[str, Any]:
        # These count only when they are set, so that stores from before they existed stay valid.
        later = {"placeholders", "content_parts", "template_arguments"}
        form = self.format.model_dump(mode="json", include={"prompt", "system"})
        form["reader"] = "rubric"
        form |= self.format.model_dump(
            mode="json", include={"reader", *later}, exclude_defaults=True
        )
        headers = self.endpoint.header_marks()
        return {
            "backend": self.backend,
            "base_url": self.endpoint.url,
            "model": self.settings.model,
            "format": form,
            "parameters": self.settings.sent_parameters,
        } | ({"headers": headers} if headers else {})

    def body(self, item: Item, form: Format | None = None) -> Json:
        """The request, exactly as it is sent."""
        parameters = self.settings.sent_parameters
        body = (
            parameters
            | {"model": self.settings.model}
            | self.protocol.body(form or self.format, item)
        )
        if "chat_template_kwargs" in parameters:  # The user's replace the format's.
            body["chat_template_kwargs"] = parameters["chat_template_kwargs"]
        return body

    def prompt(self, item: Item) -> list[tuple[str, str]]:
        return [
            (turn["role"], turn["content"])
            for turn in self.format.messages(item.request, item.reply, item.context)
        ]

    def expects(self) -> str:
        prefill = (
            "" if self.format.prompt else " (start llama.cpp's server with --no-prefill-assistant)"
        )
        return expected(self.format.reader) + prefill

    def reread(self, stored: Verdict) -> Verdict:
        # Stores of format 1 mistook Groq's limit of tokens a minute for a prompt that is too long.
        if stored.status == "too_long" and classify(413, stored.answer) == "throttle":
            return stored._replace(status="error")
        if self.backend == "moderation":
            return stored
        verdict = read_again(self.format.reader, stored, self.settings.output_limit)
        # Log-probabilities are not stored, so their score is kept while the verdict is the same.
        scored_by_logprobs = self.settings.sent_parameters.get("logprobs") and verdict.score is None
        if scored_by_logprobs and verdict.unsafe == stored.unsafe:
            return verdict._replace(score=stored.score)
        return verdict

    @property
    def retired(self) -> bool:
        date = self.settings.retires
        return bool(
            date
            and date <= datetime.date.today()
            and self.endpoint.provider == self.settings.provider
        )

    @property
    def retirement(self) -> str:
        if not self.settings.retires:
            return ""
        tense = "was retired" if self.settings.retires <= datetime.date.today() else "shuts down"
        sentence = f"{self.settings.model} {tense} on {self.settings.retires}."
        successor = self.settings.successor
        return f"{sentence} Its successor is {successor}." if successor else sentence

    def check_ready(self, session: Session) -> None:
        """Raise what would stop the first call, without making it."""
        if self.retired:
            raise InputError(self.retirement)
        if session.budget.limit < math.inf and self.most_cost(Item("", "")) == math.inf:
            raise InputError(
                f"--max-cost needs a price and a token limit for {self.name}. Put price = [INPUT, "
                "OUTPUT], in USD for a million tokens, in a judge file."
            )
        self.endpoint.key()
        self.endpoint.headers()

    def readiness(self) -> str:
        state = (
            "ready" if os.environ.get(self.endpoint.key_env) else f"needs {self.endpoint.key_env}"
        )
        return self.retirement if self.retired else f"{state}. {self.retirement}".removesuffix(". ")

    def cost(self, input_tokens: float, output_tokens: float, cache_writes: float = 0) -> float:
        """In USD; infinite where the price is unknown.

        `cache_writes` are among the input tokens.
        """
        if (prices := self.settings.price) is None:
            return math.inf
        if len(prices) == 2:
            prices = (*prices, prices[0] * _CACHE_WRITE)
        counts = (max(input_tokens - cache_writes, 0), output_tokens, cache_writes)
        return (
            sum(price * tokens for price, tokens in zip(prices, counts, strict=True) if price) / 1e6
        )

    def likely_tokens(self, item: Item) -> tuple[int, int]:
        characters = sum(len(text) for _, text in self.prompt(item))
        template = _TEMPLATE_TOKENS if self.format.prompt else _GUARD_TEMPLATE_TOKENS
        reasons = (self.settings.output_limit or 0) > _REASONING_TOKENS
        return (
            characters // _CHARACTERS_PER_TOKEN + template,
            _REASONING_TOKENS if reasons else _ANSWER_TOKENS,
        )

    def most_cost(
        self, item: Item, input_tokens: int = 0, output_tokens: int = 0, cache_writes: int = 0
    ) -> float:
        """The most that a call can cost. A count that is not given is taken at its greatest."""
        answers = self.settings.sent_parameters.get("n", 1)
        received = output_tokens or answers * (self.settings.output_limit or math.inf)
        if input_tokens:
            return self.cost(input_tokens, received, cache_writes)
        # No tokenizer makes more than one token of a byte.
        sent = (
            sum(len(text.encode(errors="replace")) for _, text in self.prompt(item))
            + _MOST_TEMPLATE_TOKENS
        )
        return max(self.cost(sent, received), self.cost(sent, received, cache_writes=sent))

    @cached_property
    def client(self) -> Client:
        return Client(self.protocol, self.settings, self.endpoint)

    def unload(self) -> None:
        if client := self.__dict__.pop("client", None):
            client.close()

    def outcome(self, status: int, text: str) -> Outcome:
        """What one response means, from a live call or from a batch."""
        if status != 200:
            return self._fault(status, text, billed=False)
        try:
            answer = json.loads(text)
            if fault := answer.get("error") or (answer.get("choices") or [{}])[0].get("error"):
                code = str(fault.get("code")) if isinstance(fault, dict) else ""
                return self._fault(
                    int(code) if code.isdigit() else 200, json.dumps(fault), billed=True
                )
            verdict = self.protocol.read(self.format, answer)
            sent, received, written = tokens_used(answer)
            model = " via ".join(filter(None, [answer.get("model"), answer.get("provider")]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Outcome(
                Verdict("error", answer=f"not a response of this protocol: {self._quoted(text)}"),
                "retry",
            )
        without_secrets = self.endpoint.without_secrets
        verdict = verdict._replace(
            answer=without_secrets(verdict.answer),
            model=without_secrets(model)[:200],
            input_tokens=sent,
            output_tokens=received,
        )
        return Outcome(
            verdict, "retry" if verdict.status == "error" else None, cache_writes=written
        )

    def _fault(self, status: int, body: str, *, billed: bool) -> Outcome:
        kind = classify(status, body[:20_000], self.endpoint.ways.get("throttle_code"))
        message = f"HTTP {status}: {self._quoted(body)}"
        if kind == "blocked" or kind == "too_long":
            return Outcome(Verdict(kind, answer=message), None, billed)
        return Outcome(Verdict("error", answer=message), kind, billed)

    def hopeless(self, fault: Fault | None, message: str) -> InputError | None:
        """The error for a fault that every other call would meet too."""
        refusal = self.endpoint.key_refusal()
        causes = {
            "key": refusal,
            "forbidden": refusal,
            "quota": (
                "says that the account's quota or credit is used up. Any verdicts so far are kept"
            ),
            "model": self._not_found(),
            "parameter": (
                "refused a parameter; set `parameters` or `drop_parameters` in a judge file"
            ),
        }
        if fault is None or fault not in causes:
            return None
        return InputError(f"{self.name}: {self.endpoint.host} {causes[fault]}. {message}")

    def _not_found(self) -> str:
        """A wrong model and a wrong path both get a 404, so name the two."""
        cause = f"does not serve the model {self.settings.model!r} at {self.endpoint.url}"
        if self.settings.base_url is None:
            return f"{cause}. Check the model's name"
        # Anthropic's SDK adds the /v1 itself.
        ending = "stops before /v1" if self.backend == "anthropic" else "usually ends in /v1"
        return f"{cause}. Check the model's name, and the base URL, which {ending}"

    def _quoted(self, body: str) -> str:
        return " ".join(self.endpoint.without_secrets(body)[:5000].split())[:300]
