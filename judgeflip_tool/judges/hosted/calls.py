"""A hosted judge's live calls: retries, waits, the budget, and when to give up."""

import math
import random
import time
from collections.abc import Sequence

import httpx2

from judgeflip_tool.judges.answers import OVERSIZED
from judgeflip_tool.judges.base import Deliver, Item, Verdict
from judgeflip_tool.judges.formats import Format
from judgeflip_tool.judges.hosted.client import OversizedError
from judgeflip_tool.judges.hosted.faults import UNEXPLAINED, Outcome, retry_after
from judgeflip_tool.judges.hosted.model import HostedModel
from judgeflip_tool.judges.hosted.pool import run_concurrently
from judgeflip_tool.judges.hosted.served_guards import check_template
from judgeflip_tool.judges.hosted.silent_cuts import CutWatch
from judgeflip_tool.judges.session import Session
from judgeflip_tool.judges.trial import EXAMPLES
from judgeflip_utils.errors import log

_ERRORS_IN_A_ROW = 10
_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 900
_LONGEST_SILENT_WAIT = 3
_MORE_RETRIES_IF_THROTTLED = 3  # Enough for the default back-off to outlast a minute.


class Calls:
    def __init__(self, judge: HostedModel, session: Session) -> None:
        self.judge = judge
        self.session = session
        self._quiet_until = 0.0
        self._announced_until = 0.0
        self._errors_in_a_row = 0
        self._answered = False
        self._template_checked = False
        self._expects_scores = bool(judge.settings.sent_parameters.get("logprobs"))
        self._cuts = CutWatch(judge, self._probe)

    def ask(self, items: Sequence[Item], deliver: Deliver) -> None:
        judge = self.judge
        if items and not (self._template_checked or judge.format.prompt or judge.endpoint.provider):
            self._template_checked = check_template(judge, self._verdict)
            if not self._template_checked:
                self.session.give_up("the calls that check its chat template failed")

        def work(index: int) -> None:
            verdict = self._verdict(items[index])
            # Known providers refuse a prompt that is too long. Other servers may cut it unasked.
            if verdict is not None and not judge.endpoint.provider:
                verdict = self._cuts.checked(items[index], verdict)
            if verdict is None:
                return
            if self._expects_scores and verdict.status == "ok" and verdict.score is None:
                self._expects_scores = False
                log.warning(
                    f"{judge.name}: an answer has no log-probabilities for its verdict, and so no "
                    "score."
                )
            deliver(index, verdict)
            self._errors_in_a_row = self._errors_in_a_row + 1 if verdict.status == "error" else 0
            if self._errors_in_a_row >= _ERRORS_IN_A_ROW:
                self.session.give_up(f"{_ERRORS_IN_A_ROW} calls in a row failed")

        def run(start: int, size: int) -> None:
            run_concurrently(
                lambda step: work(start + step), size, judge.settings.concurrency, self.session.stop
            )

        # One call goes first, so that a wrong key or model costs only one. After that, no more
        # calls start than the session has room for, in case none of their answers can be read.
        done = 0
        while done < len(items) and not self.session.stop.is_set():
            size = min(self.session.room if done else 1, len(items) - done)
            run(done, size)
            done += size

    def _verdict(self, item: Item) -> Verdict | None:
        """None if the run stopped before this item had its verdict."""
        if (outcome := self._with_retries(item)) is None:
            return None
        verdict, fault = outcome.verdict, outcome.fault
        # A harmless call shows whether this text was the cause. That goes for an error that names a
        # parameter too, once other calls have worked, since the error may be quoting the prompt.
        if fault in UNEXPLAINED or (fault == "parameter" and self._answered):
            if (control := self._probe(EXAMPLES[0])) is None:
                return verdict
            if control.status not in ("error", "blocked"):
                return verdict._replace(status="blocked")
        if fault and (error := self.judge.hopeless(fault, item.without_quotes(verdict.answer))):
            raise error
        self._answered = self._answered or verdict.status == "ok"
        return verdict

    def _probe(self, item: Item, form: Format | None = None) -> Verdict | None:
        """A call of our own, to learn how the server behaves. Its verdict is not kept."""
        if (outcome := self._with_retries(item, form)) is None:
            return None
        if outcome.fault == "quota" and (error := self.judge.hopeless("quota", "")):
            raise error
        return outcome.verdict

    def _with_retries(self, item: Item, form: Format | None = None) -> Outcome | None:
        judge = self.judge
        settings = judge.settings
        budget = self.session.budget
        most = judge.most_cost(item) if settings.price else 0
        retries = {"retry": settings.retries, "throttle": settings.retries}
        if "retries" not in settings.model_fields_set:
            retries["throttle"] += _MORE_RETRIES_IF_THROTTLED
        attempt = 0
        while True:
            self._wait_until_quiet_ends()
            if self.session.stop.is_set():
                return None
            if not budget.reserve(most):
                self.session.give_up(
                    f"the next call could have passed --max-cost ({budget.limit:g} USD)"
                )
                return None
            cost = 0.0
            try:
                if self.session.stop.is_set():  # It may have waited for the budget.
                    return None
                outcome = self._call(item, form)
                verdict, fault, billed, cache_writes = outcome
                if billed:
                    cost = judge.most_cost(
                        item, verdict.input_tokens, verdict.output_tokens, cache_writes
                    )
            finally:
                budget.settle(most, cost if math.isfinite(cost) else 0)
            if fault is None or attempt >= retries.get(fault, 0):
                return outcome
            doubled = settings.first_wait * 2 ** min(attempt, 30)
            backoff = min(doubled, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
            self._announce(
                backoff, "limits the rate of calls" if fault == "throttle" else "failed a call"
            )
            self.session.stop.wait(backoff)
            attempt += 1

    def _wait_until_quiet_ends(self) -> None:
        """Sit out a pause that the server asked for. Another worker may lengthen it meanwhile."""
        while not self.session.stop.is_set():
            seconds_left = self._quiet_until - time.monotonic()
            if seconds_left <= 0:
                return
            self.session.stop.wait(seconds_left)

    def _call(self, item: Item, form: Format | None) -> Outcome:
        judge = self.judge
        host = judge.endpoint.host
        try:
            response = judge.client.send(judge.body(item, form))
        except judge.client.sdk.APIStatusError as error:
            response = error.response
        except judge.client.sdk.APIConnectionError as error:
            sent = not isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            message = judge.endpoint.without_secrets(f"{host}: {error.__cause__ or error}")
            return Outcome(Verdict("error", answer=message), "retry", sent)
        except TimeoutError:
            return Outcome(
                Verdict("error", answer=f"{host}: timed out after {judge.settings.timeout:g} s"),
                "retry",
            )
        except OversizedError:
            return Outcome(OVERSIZED)
        outcome = judge.outcome(response.status_code, response.text)
        if outcome.fault in ("retry", "throttle"):
            if (asked := retry_after(response.headers)) > _LONGEST_RETRY_AFTER:
                self.session.give_up(f"{host} asks for a wait of {asked / 60:.0f} minutes")
            else:  # The limit is on the account, so every worker waits.
                self._quiet_until = max(self._quiet_until, time.monotonic() + asked)
                self._announce(asked, "asks for a pause")
        return outcome

    def _announce(self, seconds: float, cause: str) -> None:
        """Log a long wait, once for all the workers that wait together."""
        until = time.monotonic() + seconds
        if until - max(self._announced_until, until - seconds) >= _LONGEST_SILENT_WAIT:
            self._announced_until = until
            log.warning(
                f"{self.judge.name}: {self.judge.endpoint.host} {cause}. Waiting {seconds:.0f} "
                "seconds."
            )
