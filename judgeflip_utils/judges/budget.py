"""A hard limit on spending, shared by all the hosted judges of a run."""

import math
import threading


class Budget:
    """A call starts only if the most that it could cost still fits beside the calls in flight."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self.spent = 0.0
        self._promised = 0.0
        self._held: list[float] = []
        self._changed = threading.Condition()

    def reserve(self, most: float) -> bool:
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
            self._promised += most if fits else 0
            return fits

    def pay(self, cost: float) -> None:
        with self._changed:
            self.spent += cost

    def settle(self, most: float, cost: float) -> None:
        with self._changed:
            self._held.remove(most)
            self.spent += cost
            self._changed.notify_all()
