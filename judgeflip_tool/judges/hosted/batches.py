"""A hosted judge's batches.

Each is in the store's ledger before it is submitted, and until its verdicts are stored.
"""

import json
import math
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import httpx2

from judgeflip_tool.judges.base import Deliver, Item, Verdict
from judgeflip_tool.judges.hosted.batch_apis import AnthropicBatches, Ended, OpenAIBatches
from judgeflip_tool.judges.hosted.faults import UNEXPLAINED
from judgeflip_tool.judges.hosted.model import HostedModel
from judgeflip_tool.judges.hosted.protocols import Json
from judgeflip_tool.judges.session import Session
from judgeflip_utils.errors import InputError, log
from judgeflip_utils.files import fingerprint
from judgeflip_utils.words import counted

DISCOUNT = 0.5
_MOST_REQUESTS, _MOST_BYTES = 50_000, 100_000_000  # within both providers' limits
_CLOCKS_MAY_DIFFER = 86_400
_QUEUE_IS_FULL = re.compile(r"token_limit_exceeded|enqueued.token", re.IGNORECASE)
_STATED_LIMIT = re.compile(r"Limit: ([1-9][\d,]*)")
_SHARE_OF_A_LIMIT = 0.8  # Our counts of tokens are estimates.


@dataclass
class _Batch:
    token: str  # opens each custom id, so that a batch can be told from all others by its results
    most_costs: dict[str, float]  # of each request whose verdict is not yet in the store
    time: float
    id: str = ""  # empty until the provider confirms the submission
    # Once it has ended: each request's verdict and cost. The provider keeps them for only a month.
    results: dict[str, Any] | None = None
    not_ours: list[str] = field(default_factory=list)
    tokens: int = 0  # An estimate of its input.
    # The tokens that the provider's queue is thought to take, once a batch has overfilled it.
    room: int | None = None


class Batches:
    def __init__(self, judge: HostedModel, session: Session) -> None:
        self.judge = judge
        self.session = session
        self._waiting: set[str] = set()
        self._unreachable = False
        self._updated = False
        self._room: int | None = None

    @staticmethod
    def key(item: Item) -> str:
        return f"{item.text_hash}-{item.repeat}"

    def submitted(self) -> set[str]:
        return {key for entry in self._entries for key in entry.most_costs}

    def collect(self, items: Sequence[Item], deliver: Deliver) -> list[int]:
        """Deliver what ended batches hold.

        Returns the indices of the items that are in no batch, or that it missed.
        """
        if not self._entries:
            self._updated = True
            return list(range(len(items)))
        wanted = {self.key(item): index for index, item in enumerate(items)}
        if not self._updated:
            self._update()
        for entry in list(self._entries):
            keys = [key for key in entry.most_costs if key in wanted]
            if entry.results is None:
                wanted = {
                    key: index for key, index in wanted.items() if key not in entry.most_costs
                }
                self._wait_for(keys)
                continue
            for key in keys:
                if key in entry.results:
                    index = wanted.pop(key)
                    fields, cost = entry.results.pop(key)
                    self.session.budget.pay(cost)
                    deliver(index, self.judge.reread(Verdict(*fields)))
                del entry.most_costs[key]
            if keys:
                self._save(entry)
        return sorted(wanted.values())

    def ask(self, items: Sequence[Item], deliver: Deliver) -> None:
        """Submit as many of the items as the provider's queue takes.

        A later run collects them, and goes on.
        """
        judge = self.judge
        queued = sum(entry.tokens for entry in self._entries if entry.results is None)
        bodies: dict[str, Json] = {}
        costs: dict[str, float] = {}
        size = 0
        tokens = 0
        for item in items:
            likely, _ = judge.likely_tokens(item)
            if queued and self._room is not None and queued + likely > self._room:
                break
            most = judge.most_cost(item) * DISCOUNT
            most = most if math.isfinite(most) else 0
            if not self.session.budget.promise(most):
                self._submit(bodies, costs, tokens)
                usd = self.session.budget.limit
                limit = f"the next call could have passed --max-cost ({usd:g} USD)"
                self.session.stopped_because = (
                    f"{limit}, and {self._notice()}" if self._waiting else limit
                )
                return
            body = judge.body(item)
            length = len(json.dumps(body)) + 200
            if len(bodies) == _MOST_REQUESTS or size + length > _MOST_BYTES:
                self._submit(bodies, costs, tokens)
                bodies = {}
                costs = {}
                size = 0
                tokens = 0
            bodies[self.key(item)] = body
            costs[self.key(item)] = most
            size += length
            tokens += likely
            queued += likely
        self._submit(bodies, costs, tokens)

    def _submit(self, bodies: dict[str, Json], costs: dict[str, float], tokens: int) -> None:
        if not bodies or self._unreachable or self.session.stop.is_set():
            return
        entry = _Batch(secrets.token_hex(6), costs, time.time(), tokens=tokens, room=self._room)
        with self._contact():
            submit = self._api.prepare(
                entry.token, {f"{entry.token}-{key}": body for key, body in bodies.items()}
            )
            self._entries.append(entry)
            self._save(entry)
            try:
                entry.id = submit()
            except self.judge.client.sdk.APIStatusError as error:
                message = error.response.text
                if _QUEUE_IS_FULL.search(message) and self._shrink(entry, message):
                    # The next run finds that the batch never arrived, and takes its smaller room.
                    entry.room = self._room
                    self._save(entry)
                    self._put_off("Its queue is full.")
                    return
                # Only a refusal shows that no batch was made. After another failure, it may exist.
                if 400 <= error.status_code < 500 and error.status_code != 408:
                    self._forget(entry)
                raise
            self._save(entry)
            log.warning(
                f"{self.judge.name}: submitted {counted(len(bodies), 'call')} as the batch "
                f"{entry.id}."
            )
            self._wait_for(list(bodies))

    def _update(self) -> None:
        """Ask after each open batch, once in a run."""
        self._updated = True
        self._room = min(
            (entry.room for entry in self._entries if entry.room is not None), default=None
        )
        if self.session.fresh:
            # These had their answers before --fresh was asked for.
            for entry in [entry for entry in self._entries if entry.results is not None]:
                self._forget(entry)
        for entry in [entry for entry in self._entries if entry.results is None]:
            with self._contact():
                if ended := self._poll(entry):
                    self._keep(entry, ended)
            if entry.results is None:
                self.session.budget.promise(sum(entry.most_costs.values()), already_made=True)

    def _poll(self, entry: _Batch) -> Ended | None:
        if entry.id:
            try:
                return self._api.poll(entry.id)
            except self.judge.client.sdk.NotFoundError:
                if self.session.fresh:
                    return Ended([])
                raise InputError(
                    f"{self.judge.name}: {self.judge.endpoint.host} does not know the batch "
                    f"{entry.id} or its results. Use the key that submitted it. If it is gone, "
                    "--fresh starts again."
                ) from None
        # The submission was never confirmed, so look for it among the account's batches.
        running = False
        since = entry.time - _CLOCKS_MAY_DIFFER
        for batch_id in list(self._api.find(entry.token, len(entry.most_costs), since)):
            if batch_id in entry.not_ours or any(batch_id == other.id for other in self._entries):
                continue
            if (ended := self._api.poll(batch_id)) is None:
                running = True
            elif (
                any(result.custom_id.startswith(entry.token) for result in ended.results)
                or ended.rejection
            ):
                entry.id = batch_id
                return ended
            else:
                entry.not_ours.append(batch_id)
        self._save(entry)
        return None if running else Ended([])  # It never arrived.

    def _keep(self, entry: _Batch, ended: Ended) -> None:
        if _QUEUE_IS_FULL.search(ended.rejection) and self._shrink(entry, ended.rejection):
            entry.results = {}
            self._forget(entry)
            return
        judge = self.judge
        results = {}
        hopeless = None
        others_were_answered = any(result.status == 200 for result in ended.results)
        for result in ended.results:
            verdict, fault, billed, cache_writes = judge.outcome(result.status, result.body)
            key = result.custom_id.removeprefix(f"{entry.token}-")
            if key not in entry.most_costs:
                continue
            if fault in UNEXPLAINED and others_were_answered:
                verdict = verdict._replace(status="blocked")
            if verdict.status == "error" and fault != "rejected":  # It goes into the next batch.
                hopeless = hopeless or judge.hopeless(fault, verdict.answer)
                continue
            cost = judge.cost(verdict.input_tokens, verdict.output_tokens, cache_writes) * DISCOUNT
            cost = cost if verdict.input_tokens and verdict.output_tokens else entry.most_costs[key]
            results[key] = [list(verdict), cost if billed and math.isfinite(cost) else 0]
        missed = len(entry.most_costs) - len(results)
        if entry.id and missed:
            log.warning(
                f"{judge.name}: the batch {entry.id} ended without {counted(missed, 'answer')}."
            )
        entry.results = results
        entry.most_costs = {key: entry.most_costs[key] for key in results}
        self._save(entry)
        if ended.rejection:
            message = judge.endpoint.without_secrets(ended.rejection)[:300]
            raise InputError(
                f"{judge.name}: {judge.endpoint.host} rejected the batch {entry.id}, unbilled. "
                f"{message}"
            )
        if hopeless:
            raise hopeless

    def _shrink(self, entry: _Batch, message: str) -> bool:
        """After a batch overfilled the provider's queue, make the next ones smaller.

        False if none can be.
        """
        if len(entry.most_costs) == 1:
            return False
        rooms = [self._room or math.inf, 0.6 * (entry.tokens or math.inf)]
        if stated := _STATED_LIMIT.search(message):
            rooms.append(_SHARE_OF_A_LIMIT * int(stated[1].replace(",", "")))
        self._room = math.ceil(min(rooms)) if math.isfinite(min(rooms)) else None
        log.warning(
            f"{self.judge.name}: the batch was over the cap on queued tokens, and was not billed. "
            "It now goes in pieces, one each time that you run the command."
        )
        return True

    @contextmanager
    def _contact(self) -> Iterator[None]:
        """A failure that may pass leaves everything as the ledger has it, for the next run."""
        judge = self.judge
        sdk = judge.client.sdk
        try:
            yield
        except sdk.APIStatusError as error:
            verdict, fault, *_ = judge.outcome(error.status_code, error.response.text)
            hopeless = judge.hopeless(fault, verdict.answer)
            if hopeless and fault in ("key", "forbidden", "quota"):
                raise hopeless from None
            if fault not in ("retry", "throttle"):
                advice = (
                    "" if judge.endpoint.provider else "If it takes no batches, leave out --batch. "
                )
                raise InputError(
                    f"{judge.name}: {judge.endpoint.host} refused the batch. {advice}"
                    f"{verdict.answer}"
                ) from None
            self._put_off(verdict.answer)
        except (
            sdk.APIConnectionError,
            httpx2.HTTPError,
            ValueError,
            LookupError,
            AttributeError,
        ) as error:
            self._put_off(judge.endpoint.without_secrets(f"{type(error).__name__}: {error}")[:300])

    def _put_off(self, cause: str) -> None:
        log.warning(
            f"{self.judge.name}: the batch API at {self.judge.endpoint.host} failed. {cause}"
        )
        self._unreachable = True
        self.session.stopped_because = "the batch API failed. Run the same command again later"

    def _wait_for(self, keys: list[str]) -> None:
        self._waiting.update(keys)
        if keys and not self._unreachable:
            self.session.stopped_because = self._notice()

    def _notice(self) -> str:
        calls = counted(len(self._waiting), "call")
        return (
            f"a batch at {self.judge.endpoint.host} holds {calls}, and may take 24 hours. "
            "Run the same command later to collect it"
        )

    @property
    def _api(self) -> OpenAIBatches | AnthropicBatches:
        if self.judge.backend == "anthropic":
            return AnthropicBatches(self.judge.client.api)
        return OpenAIBatches(self.judge.client.api)

    @cached_property
    def _prefix(self) -> str:
        identity = self.judge.identity()
        identity["format"].pop("reader")  # As in the store, another reader is the same judge.
        return f"batch/1/{fingerprint(identity, 16)}/"

    @cached_property
    def _entries(self) -> list[_Batch]:
        ledger = self.session.ledger
        return [
            _Batch(**json.loads(ledger[key]))
            for key in list(ledger)
            if key.startswith(self._prefix)
        ]

    def _save(self, entry: _Batch) -> None:
        if entry.most_costs:
            self.session.ledger[self._prefix + entry.token] = json.dumps(asdict(entry))
        else:
            self._forget(entry)

    def _forget(self, entry: _Batch) -> None:
        self.session.ledger.pop(self._prefix + entry.token, None)
        self._entries.remove(entry)
