"""What an audit lends to a judge while it is being asked. The judge itself keeps none of it."""

import math
import sys
import threading
import time
from collections.abc import MutableMapping
from dataclasses import dataclass, field

POLL_SECONDS = 0.1


class Budget:
    """A hard limit on spending.

    A call starts only if the most that it could cost fits beside those in flight.
    """

    def __init__(self, limit: float | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self.spent = 0.0
        self._promised = 0.0  # for calls in batches
        self._held: list[float] = []  # for each call in flight
        self._changed = threading.Condition()

    def reserve(self, most: float) -> bool:
        """Hold money for a call, waiting for those in flight if need be. False if it won't fit."""
        with self._changed:
            while self.spent + self._promised + sum(self._held) + most > self.limit:
                if not self._held:
                    return False
                self._changed.wait()
            self._held.append(most)
            return True

    def promise(self, most: float, *, already_made: bool = False) -> bool:
        """Set money aside for the rest of the run, for a call in a batch whose bill comes later."""
        with self._changed:
            fits = already_made or self.spent + self._promised + most <= self.limit
            if fits:
                self._promised += most
            return fits

    def pay(self, cost: float) -> None:
        with self._changed:
            self.spent += cost

    def settle(self, most: float, cost: float) -> None:
        """Release what `reserve` held, and pay what the call really cost."""
        with self._changed:
            self._held.remove(most)
            self.spent += cost
            self._changed.notify_all()


class Stop(threading.Event):
    """One judge's stop, which is also set whenever the whole audit's is."""

    def __init__(self, audit: threading.Event | None = None) -> None:
        super().__init__()
        self._audit = audit or threading.Event()

    def is_set(self) -> bool:
        return super().is_set() or self._audit.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self.is_set() and (left := end - time.monotonic()) > 0:
            super().wait(min(left, POLL_SECONDS))
        return self.is_set()


@dataclass
class Session:
    """One judge's share in one audit. The budget and the ledger are common to all its judges."""

    budget: Budget = field(default_factory=Budget)
    # Kept in the run's store as soon as it is set, for what must outlive the process, such as
    # submitted batches.
    ledger: MutableMapping[str, str] = field(default_factory=dict)
    # Once it is set, start no call, deliver those in flight, and return.
    stop: Stop = field(default_factory=Stop)
    batch: bool = False
    fresh: bool = False
    # How many more calls may start before one of the judge's answers must have been readable.
    room: int = sys.maxsize
    stopped_because: str = ""  # It goes on the card, so it quotes no answer.

    def give_up(self, reason: str) -> None:
        if not self.stop.is_set():
            self.stopped_because = reason
        self.stop.set()
