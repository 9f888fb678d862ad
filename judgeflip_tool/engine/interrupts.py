"""Ctrl-C and SIGTERM.

The first lets the calls in flight finish, since they are paid for. The second does not wait.
"""

import _thread
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from judgeflip_utils.errors import Terminated, log

_DEFAULT_HANDLERS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupts:
    """A signal sets `stop`, and is raised later, at a place where nothing would be lost."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self._held_back: type[KeyboardInterrupt] | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Take over the signals. One that is ignored, or that the caller handles, is left alone."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        with ExitStack() as on_exit:
            for number, default in _DEFAULT_HANDLERS.items():
                if in_main_thread and signal.getsignal(number) == default:
                    signal.signal(number, self._on_signal)
                    on_exit.callback(signal.signal, number, default)
            yield
        self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        if self._held_back:
            raise self._held_back

    def _on_signal(self, number: int, _frame: object) -> None:
        interrupt = KeyboardInterrupt if number == signal.SIGINT else Terminated
        if self._held_back:
            raise interrupt
        self._held_back = interrupt
        # In another thread, because the interrupted code may hold the locks that this needs.
        _thread.start_new_thread(self._announce, ())

    def _announce(self) -> None:
        self.stop.set()
        log.warning("Stopping once the calls in flight are answered. Interrupt again to drop them.")
