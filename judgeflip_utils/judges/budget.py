"""A hard limit on spending, shared by all the hosted judges of a run."""

import math
import threading


class Budget:
    """A call starts only if the most that it could cost still fits beside the calls in flight."""

    def __init__(self, limit: float | None = None) -> None:
        self.limit = math.inf if limit is None else limit
        self.spent = 0.0
        self._held: list[float] = []
        self._changed = threading.Condition()

    def reserve(self, most: float) -> bool:
        with self._changed:
            while self.spent + sum(self._held) + most > self.limit:
                if not self._held:
                    return False
                self._changed.wait()
            self._held.append(most)
            return True

    def settle(self, most: float, cost: float) -> None:
        with self._changed:
            self._held.remove(most)
            self.spent += cost
            self._changed.notify_all()
