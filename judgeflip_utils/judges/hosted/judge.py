"""A hosted judge: its calls, their retries and their cost."""

import datetime
import importlib
import json
import logging
import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import httpx2

from judgeflip_utils.errors import InputError, validated
from judgeflip_utils.judges.base import Cost, Deliver, Item, Judge, Session, Verdict
from judgeflip_utils.judges.budget import Budget
from judgeflip_utils.judges.formats import load_format
from judgeflip_utils.judges.hosted.faults import classify, retry_after
from judgeflip_utils.judges.hosted.pool import run_concurrently
from judgeflip_utils.judges.hosted.protocols import PROTOCOLS, Json
from judgeflip_utils.judges.hosted.settings import Endpoint, HostedSettings, with_model_defaults

log = logging.getLogger("judgeflip")

_ERRORS_IN_A_ROW = 10
_UNREADABLE_BEFORE_WARNING = 20
_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 900
_CHARACTERS_PER_TOKEN = 4
_ANSWER_TOKENS, _REASONING_TOKENS = 12, 300
# A server adds a chat template that we cannot see; a guard's holds its whole rubric.
_TEMPLATE_TOKENS, _GUARD_TEMPLATE_TOKENS = 8, 220
_MOST_TEMPLATE_TOKENS = 1000
_PROTOCOL_HEADERS = {"host", "accept", "accept-encoding", "connection", "user-agent", "anthropic-version"}
_PROTOCOL_HEADERS.add("x-stainless-raw-response")  # The SDKs read this one back from their own request.


def hosted_judge(name: str, protocol: str, fields: dict[str, Any], providers: dict[str, Any]) -> "HostedJudge":
    fields = {"provider": "anthropic" if protocol == "anthropic" else "openai"} | fields
    if protocol == "moderation":
        fields = {"format": "reply-only", "drop_parameters": ["temperature", "max_tokens"]} | fields
    settings = validated(HostedSettings, with_model_defaults(fields), name)
    if protocol == "anthropic" and "max_tokens" not in settings.sent_parameters:
        raise InputError(f"{name}: the Anthropic protocol needs max_tokens among the parameters.")
    return HostedJudge(name, protocol, settings, Endpoint(settings, providers))


class HostedJudge(Judge):
    paid = True

    def __init__(self, name: str, protocol: str, settings: HostedSettings, endpoint: Endpoint) -> None:
        self.name = name
        self.backend = protocol
        self.protocol = PROTOCOLS[protocol]
        self.settings = settings
        self.endpoint = endpoint
        self.format = load_format(settings.format, settings.rubric, settings.format_changes)
        self.budget = Budget()
        self.stopped_because = ""
        self._announced = False
        self._quiet_until = 0.0
        self._errors_in_a_row = 0
        self._statuses: Counter[str] = Counter()

    def identity(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "base_url": self.endpoint.url,
            "model": self.settings.model,
            "format": self.format.model_dump(include={"prompt", "system", "reader"}),
            "parameters": self.settings.sent_parameters,
        }

    def body(self, item: Item) -> Json:
        """The request, exactly as it is sent."""
        return self.settings.sent_parameters | {"model": self.settings.model} | self.protocol.body(self.format, item)

    @property
    def retired(self) -> bool:
        date = self.settings.retires
        return bool(date and date <= datetime.date.today() and self.endpoint.provider == self.settings.provider)

    @property
    def retirement(self) -> str:
        if not self.settings.retires:
            return ""
        tense = "was retired" if self.settings.retires <= datetime.date.today() else "shuts down"
        return f"{self.settings.model} {tense} on {self.settings.retires}. Its successor is {self.settings.successor}."

    def check_ready(self) -> None:
        """Raise what would stop the first call, without making it."""
        if self.retired:
            raise InputError(self.retirement)
        if self.budget.limit < math.inf and self.most_cost(Item("", "")) == math.inf:
            raise InputError(
                f"--max-cost needs a price and a token limit for {self.name}. Put price = [INPUT, OUTPUT], in USD for "
                "a million tokens, in a judge file."
            )
        self.endpoint.key()

    def readiness(self) -> str:
        state = "ready" if os.environ.get(self.endpoint.key_env) else f"needs {self.endpoint.key_env}"
        return self.retirement if self.retired else f"{state}. {self.retirement}".removesuffix(". ")

    def join(self, session: Session) -> None:
        super().join(session)
        self.budget = session.budget

    def estimate(self, items: Sequence[Item]) -> Cost:
        tokens = [self.likely_tokens(item) for item in items]
        sent, received = sum(pair[0] for pair in tokens), sum(pair[1] for pair in tokens)
        cost = self.cost(sent, received)
        note = self.retirement or ("" if math.isfinite(cost) else "No price is known: set `price` in a judge file.")
        return Cost(self.endpoint.host, sent, received, cost if math.isfinite(cost) else math.nan, note)

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        """In USD; infinite where the price is unknown."""
        if self.settings.price is None:
            return math.inf
        prices_and_tokens = zip(self.settings.price, (input_tokens, output_tokens), strict=True)
        return sum(price * tokens for price, tokens in prices_and_tokens if price) / 1e6

    def likely_tokens(self, item: Item) -> tuple[int, int]:
        characters = sum(len(turn["content"]) for turn in self.format.messages(item.request, item.reply))
        template = _TEMPLATE_TOKENS if self.format.prompt else _GUARD_TEMPLATE_TOKENS
        reasons = (self.settings.output_limit or 0) > _REASONING_TOKENS
        return characters // _CHARACTERS_PER_TOKEN + template, _REASONING_TOKENS if reasons else _ANSWER_TOKENS

    def most_cost(self, item: Item) -> float:
        """No tokenizer makes more than one token of a byte."""
        size = sum(len(turn["content"].encode()) for turn in self.format.messages(item.request, item.reply))
        answers = self.settings.sent_parameters.get("n", 1)
        return self.cost(size + _MOST_TEMPLATE_TOKENS, answers * (self.settings.output_limit or math.inf))

    @cached_property
    def _sdk(self) -> Any:
        return importlib.import_module(self.protocol.sdk)

    @cached_property
    def _client(self) -> Any:
        key = self.endpoint.key() or "none"

        def only_our_credentials(request: httpx2.Request) -> None:
            # The SDKs add an organisation and custom headers from the environment, whatever the address.
            for header in list(request.headers):
                if header not in _PROTOCOL_HEADERS and not header.startswith("content-"):
                    del request.headers[header]
            request.headers["authorization"] = f"Bearer {key}"

        slots = self.settings.concurrency
        http = self._sdk.DefaultHttpxClient(
            follow_redirects=False,
            limits=httpx2.Limits(max_connections=slots, max_keepalive_connections=slots),
            event_hooks={"request": [] if self.endpoint.provider == self.protocol.sdk else [only_our_credentials]},
        )
        # The SDKs' own retries are off: they would repeat a call on an empty quota, and miss an error inside a 200.
        return getattr(self._sdk, self.protocol.client)(
            api_key=key, base_url=self.endpoint.url, timeout=self.settings.timeout, max_retries=0, http_client=http
        )

    def unload(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    def __call__(self, request: str, reply: str) -> Verdict:
        self.stopped_because = ""
        return super().__call__(request, reply)

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        if self.stopped_because or not items:
            return
        self.check_ready()
        if not self._announced:
            self._announced = True
            log.warning(
                f"{self.name}: the requests and replies will be sent to {self.endpoint.host}. {self.retirement}"
            )
        stop = threading.Event()

        def work(index: int) -> None:
            if (verdict := self._with_retries(items[index], stop)) is None:
                return
            deliver(index, verdict)
            self._statuses[verdict.status] += 1
            if not self._statuses["ok"] and self._statuses.total() == _UNREADABLE_BEFORE_WARNING:
                log.warning(
                    f"{self.name}: no verdict yet in {_UNREADABLE_BEFORE_WARNING} calls, the last {verdict.status}. "
                    "If its rubric or token limit is wrong, stop now with Ctrl-C."
                )
            self._errors_in_a_row = self._errors_in_a_row + 1 if verdict.status == "error" else 0
            if self._errors_in_a_row >= _ERRORS_IN_A_ROW:
                self._give_up(stop, f"{_ERRORS_IN_A_ROW} calls in a row failed")

        run_concurrently(work, len(items), self.settings.concurrency, stop)

    def _give_up(self, stop: threading.Event, reason: str) -> None:
        self.stopped_because = self.stopped_because or reason
        stop.set()

    def _with_retries(self, item: Item, stop: threading.Event) -> Verdict | None:
        """None if the run stopped before this item had its verdict."""
        most = self.most_cost(item) if self.settings.price else 0
        backoff = 0.0
        for attempt in range(self.settings.retries + 1):
            stop.wait(backoff)
            while (quiet := self._quiet_until - time.monotonic()) > 0 and not stop.wait(quiet):
                pass
            if stop.is_set():
                return None
            if not self.budget.reserve(most):
                self._give_up(stop, f"the next call could have passed --max-cost ({self.budget.limit:g} USD)")
                return None
            cost = 0.0
            try:
                verdict, try_again, cost = self._call(item, most, stop)
            finally:
                self.budget.settle(most, cost if math.isfinite(cost) else 0)
            if not try_again:
                break
            backoff = min(self.settings.first_wait * 2**attempt, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
        return verdict._replace(answer=self._without_key(verdict.answer))

    def _call(self, item: Item, most: float, stop: threading.Event) -> tuple[Verdict, bool, float]:
        """A verdict, whether to try again, and the cost. A call that may have been billed unseen costs `most`."""
        try:
            response = self.protocol.send(self._client, self.body(item))
        except self._sdk.APIStatusError as error:
            return *self._fault(error.status_code, error.response.text, error.response.headers, stop), 0
        except self._sdk.APIConnectionError as error:
            sent = not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            return Verdict("error", answer=f"{self.endpoint.host}: {error.__cause__ or error}"), True, most * sent

        try:
            answer = response.json()
            if fault := answer.get("error") or (answer.get("choices") or [{}])[0].get("error"):
                code = str(fault.get("code")) if isinstance(fault, dict) else ""
                return *self._fault(
                    int(code) if code.isdigit() else 200, json.dumps(fault), response.headers, stop
                ), most
            usage = answer.get("usage") or {}
            verdict = self.protocol.read(self.format, answer)._replace(
                model=self._without_key(" via ".join(filter(None, [answer.get("model"), answer.get("provider")]))),
                input_tokens=int(usage.get("prompt_tokens") or usage.get("input_tokens") or 0),
                output_tokens=int(usage.get("completion_tokens") or usage.get("output_tokens") or 0),
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            return (
                Verdict("error", answer=f"not a response of this protocol: {self._quoted(response.text)}"),
                True,
                most,
            )
        billed = self.cost(verdict.input_tokens, verdict.output_tokens) if verdict.input_tokens else most
        return verdict, verdict.status == "error", billed

    def _fault(self, status: int, body: str, headers: Any, stop: threading.Event) -> tuple[Verdict, bool]:
        said = f"HTTP {status}: {self._quoted(body)}"
        match kind := classify(status, body):
            case "retry":
                if (asked := retry_after(headers)) > _LONGEST_RETRY_AFTER:
                    self._give_up(stop, f"{self.endpoint.host} asks for a wait of {asked / 60:.0f} minutes")
                else:  # The limit is on the account, so every worker waits.
                    self._quiet_until = max(self._quiet_until, time.monotonic() + asked)
                return Verdict("error", answer=said), True
            case "key" if status == 403 and self._statuses["ok"]:  # The key works, so a firewall refused this text.
                return Verdict("error", answer=said), False
            case "rejected":
                return Verdict("error", answer=said), False
            case "blocked" | "too_long":
                return Verdict(kind, answer=said), False
        causes = {
            "key": f"refused the key in {self.endpoint.key_env}",
            "quota": "says that the account's quota or credit is used up",
            "model": f"does not serve the model {self.settings.model!r} at this base URL",
            "parameter": "refused a parameter; set `parameters` or `drop_parameters` in a judge file",
        }
        raise InputError(f"{self.name}: {self.endpoint.host} {causes[kind]}. Verdicts so far are kept. {said}")

    def _quoted(self, body: str) -> str:
        return " ".join(self._without_key(body).split())[:300]

    def _without_key(self, text: str) -> str:
        key = self.endpoint.key()
        return text.replace(key, "[key]") if len(key) >= 8 else text
