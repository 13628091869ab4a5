"""Holding a signal back until a checkpoint is written."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class HeldSignals:
    """Holds SIGINT and SIGTERM, and SIGUSR1 and SIGUSR2 if they have a handler, as in a SLURM job.

    A second Ctrl-C is not held. Runs that train together share one, and the last to leave lets go.
    """

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._previous: dict[int, Any] = {}
        self._holders = 0

    def __enter__(self) -> Self:
        if not self._holders:
            self._install()
        self._holders += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            self._let_go()

    def _install(self) -> None:
        if threading.current_thread() is not threading.main_thread():  # only that may set handlers
            return
        for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
            if not hasattr(signal, name):  # Windows lacks the last two
                continue
            number = getattr(signal, name)
            handler = signal.getsignal(number)
            stops_by_default = handler == signal.SIG_DFL and name in ("SIGINT", "SIGTERM")
            if callable(handler) or stops_by_default:
                self._previous[number] = signal.signal(number, self._hold)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if number not in self.pending:
            self.pending.append(number)
        elif number == signal.SIGINT:
            self.pending.remove(number)
            raise KeyboardInterrupt

    def _let_go(self) -> None:
        """Put the earlier handlers back, and raise the signals that were held."""
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        self._previous = {}
        pending, self.pending = self.pending, []
        for number in pending:
            signal.raise_signal(number)

    def release(self) -> None:
        """Let the signals act. If their handlers return, go on holding."""
        self._let_go()
        self._install()
