"""A hosted judge: a model, asked by live calls or in batches."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from judgeflip_tool.judges.base import Asker, Cost, Deliver, Item
from judgeflip_tool.judges.hosted.batches import DISCOUNT, Batches
from judgeflip_tool.judges.hosted.calls import Calls
from judgeflip_tool.judges.hosted.model import HostedModel
from judgeflip_tool.judges.hosted.settings import Endpoint, HostedSettings, with_model_defaults
from judgeflip_tool.judges.hosted.silent_cuts import most_checks
from judgeflip_tool.judges.session import Session
from judgeflip_utils.errors import InputError, log, validated


def hosted_judge(
    name: str, protocol: str, fields: dict[str, Any], providers: dict[str, Any]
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
    return HostedJudge(name, protocol, settings, Endpoint(settings, providers))


class HostedJudge(HostedModel):
    def estimate(self, items: Sequence[Item], session: Session) -> Cost:
        submitted = Batches(self, session).submitted()
        tokens = [
            self.likely_tokens(item)
            for item in items
            if not submitted or Batches.key(item) not in submitted
        ]
        sent, received = sum(pair[0] for pair in tokens), sum(pair[1] for pair in tokens)
        written = (
            sent if len(self.settings.price or ()) == 3 else 0
        )  # Such a model writes to its cache unasked.
        cost = self.cost(sent, received, written) * (
            DISCOUNT if session.batch and self.batches else 1
        )
        note = self.retirement or (
            "" if math.isfinite(cost) else "No price is known: set `price` in a judge file."
        )
        if under_way := len(items) - len(tokens):
            note = f"Leaves out what a submitted batch holds. {note}".strip()
        checks = most_checks(self, max(tokens)[0]) if tokens and not self.endpoint.provider else 0
        cost = cost if math.isfinite(cost) else math.nan
        return Cost(self.endpoint.host, sent, received, cost, note, under_way, checks)

    def judge_all(self, items: Sequence[Item], deliver: Deliver) -> None:
        self.asker(Session())(items, deliver)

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
                f"{self.name}: the requests and replies will be sent to {self.endpoint.host}. {self.retirement}"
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
