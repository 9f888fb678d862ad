"""Ctrl-C and SIGTERM: the first lets the calls in flight finish, since they are paid for. The second does not wait."""

import _thread
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from judgeflip_utils.errors import Terminated, log

_STOPS = {
    signal.SIGINT: (signal.default_int_handler, KeyboardInterrupt),
    signal.SIGTERM: (signal.SIG_DFL, Terminated),
}


@contextmanager
def stopping_gently(stop: threading.Event) -> Iterator[Callable[[], None]]:
    """A signal sets `stop`. The function yielded raises it, and is for the places where nothing would be lost."""
    received: list[type[KeyboardInterrupt]] = []

    def announce() -> None:
        stop.set()
        log.warning("Stopping once the calls in flight are answered. Interrupt again to drop them.")

    def on_signal(number: int, _: object) -> None:
        received.append(_STOPS[signal.Signals(number)][1])
        if len(received) > 1:
            raise received[-1]
        _thread.start_new_thread(
            announce, ()
        )  # The code that was interrupted may hold the locks that this takes.

    def raise_if_stopped() -> None:
        if received:
            raise received[0]

    with ExitStack() as handlers:
        for number, (default, _) in _STOPS.items():
            # A signal that is ignored, or that the caller handles, stays as it is.
            if (
                threading.current_thread() is threading.main_thread()
                and signal.getsignal(number) == default
            ):
                handlers.callback(signal.signal, number, signal.signal(number, on_signal))
        yield raise_if_stopped
    raise_if_stopped()
