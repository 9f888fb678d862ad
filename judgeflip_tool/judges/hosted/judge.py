"""A hosted judge: a model, asked by live calls or in batches."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from judgeflip_tool.judges.abilities import Asker, UsesSession
from judgeflip_tool.judges.base import Deliver, Item
from judgeflip_tool.judges.hosted.batches import DISCOUNT, Batches
from judgeflip_tool.judges.hosted.calls import Calls
from judgeflip_tool.judges.hosted.model import HostedModel
from judgeflip_tool.judges.hosted.settings import Endpoint, HostedSettings, with_model_defaults
from judgeflip_tool.judges.hosted.silent_cuts import most_checks
from judgeflip_tool.judges.session import Session
from judgeflip_utils.errors import InputError, log, validated


class Cost(NamedTuple):
    """What some calls would take. The cost is in USD, and NaN stands for what is not known."""

    sent_to: str = "nowhere"
    input_tokens: float = math.nan
    output_tokens: float = math.nan
    cost: float = 0.0
    note: str = ""
    # The calls that are already in a submitted batch. No other field counts them.
    under_way: int = 0
    # Roughly the most extra calls that it can take to check that the server reads whole prompts.
    checks: int = 0


def hosted_judge(
    name: str,
    protocol: str,
    fields: dict[str, Any],
    providers: dict[str, Any],
    rubric_format: str = "generic",
) -> "HostedJudge":
    fields = {"provider": "anthropic" if protocol == "anthropic" else "openai"} | fields
    if protocol == "moderation":
        if "reader" in fields:
            raise InputError(
                f"{name}: a moderation endpoint gives its own verdict, so it takes no reader."
            )
        fields = {"format": "reply-only", "drop_parameters": ["temperature", "max_tokens"]} | fields
    settings = validated(HostedSettings, with_model_defaults(fields), name)
    if protocol == "anthropic" and "max_tokens" not in settings.sent_parameters:
        raise InputError(f"{name}: the Anthropic protocol needs max_tokens among the parameters.")
    return HostedJudge(name, protocol, settings, Endpoint(settings, providers), rubric_format)


class HostedJudge(HostedModel, UsesSession):
    def estimate(self, items: Sequence[Item], session: Session) -> Cost:
        submitted = Batches(self, session).submitted()
        to_send = [item for item in items if not submitted or Batches.key(item) not in submitted]
        under_way = len(items) - len(to_send)
        tokens = [self.likely_tokens(item) for item in to_send]
        inputs = [sent for sent, _ in tokens]
        sent = sum(inputs)
        received = sum(received for _, received in tokens)

        # A third price is for writing to the cache, which such a model does unasked.
        writes_to_cache = len(self.settings.price or ()) == 3
        cost = self.cost(sent, received, cache_writes=sent if writes_to_cache else 0)
        if session.batch and self.batches:
            cost *= DISCOUNT

        note = self.retirement
        if not math.isfinite(cost):
            cost = math.nan
            note = note or "No price is known: set `price` in a judge file."
        if under_way:
            note = f"Leaves out what a submitted batch holds. {note}".strip()
        checks = most_checks(self, max(inputs)) if inputs and not self.endpoint.provider else 0
        return Cost(self.endpoint.host, sent, received, cost, note, under_way, checks)

    def asker(self, session: Session) -> Asker:
        if session.batch and not self.batches and self.settings.price != (0, 0):
            raise InputError(
                f"{self.name} has no batch API that --batch can use. OpenAI and Anthropic have."
            )
        batches = Batches(self, session)
        route = batches if session.batch and self.batches else Calls(self, session)

        @functools.cache
        def before_the_first_call() -> None:
            self.check_ready(session)
            log.warning(
                f"{self.name}: the requests and replies will be sent to {self.endpoint.host}. "
                f"{self.retirement}"
            )

        def ask(items: Sequence[Item], deliver: Deliver) -> None:
            if not items:
                return
            before_the_first_call()
            # Even a live run looks for batches first: what they hold is paid for.
            rest = batches.collect(items, deliver)
            route.ask(
                [items[index] for index in rest],
                lambda place, verdict: deliver(rest[place], verdict),
            )

        return ask
