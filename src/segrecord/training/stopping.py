"""SIGTERM and Ctrl-C as a request to stop, which a run answers once it has saved.

MindSpore puts its own SIGINT handler in place while a graph runs (`SignalGuard`), and that handler sends the
process SIGTERM. So no handler of ours can count on seeing Ctrl-C. Instead, every thread blocks SIGINT, and
one thread takes it with `sigwait`. A thread inherits the mask of the thread that starts it, so `listening`
must come before the imports that start threads: NumPy and MindSpore.
"""

from __future__ import annotations

import ctypes
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from segrecord.core.errors import Error

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_ECHO_SECONDS = 0.3  # `timeout` and other wrappers deliver one Ctrl-C twice.
_HINT = b"\nsegrecord: stopping. Another Ctrl-C ends it at once, without saving.\n"


class Stopped(Error):
    """A signal has ended the command in good order. This is no failure, so it is not printed as one."""

    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause)
        self.exit_status = status

    @classmethod
    def by(cls, number: int, sequel: str = "") -> Stopped:
        return cls(f"stopped. {sequel}".strip(), 128 + number)


class StopRequest:
    """`signal` is the number of the first signal that came after `defer`, or 0.

    Until `defer` there is nothing to lose, so the kernel ends the process, even in the middle of compiling.
    Outside `listening`, signals are left alone.
    """

    def __init__(self) -> None:
        self.signal = 0
        self._listening = False
        self._deferred, self._waiting = threading.Event(), threading.Event()

    @contextmanager
    def listening(self) -> Iterator[None]:
        is_scheduler = os.environ.get("MS_ROLE") == "MS_SCHED"
        if is_scheduler:
            _outlive_the_ranks()
        if is_scheduler or threading.current_thread() is not threading.main_thread():
            yield
            return
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # The launcher starts ranks without it.
        self._listening = True
        listener = threading.Thread(target=self._listen, name="Ctrl-C", daemon=True)
        listener.start()
        try:
            yield
        finally:
            self.defer()
            self._listening = False
            signal.pthread_kill(listener.ident or 0, signal.SIGINT)
            listener.join()
            signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def defer(self) -> None:
        """From here on a signal only sets `signal`. SIGTERM may come any number of times."""
        if self._listening:
            signal.signal(signal.SIGTERM, lambda number, frame: self._note(number))
            signal.siginterrupt(signal.SIGTERM, False)  # Native code may not expect EINTR.
            self._deferred.set()
            self._waiting.wait()

    def _note(self, number: int) -> None:
        self.signal = self.signal or number

    def _listen(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        self._deferred.wait()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        self._waiting.set()
        first = None
        while signal.sigwait([signal.SIGINT]) and self._listening:
            if first is None:
                first = time.monotonic()
                self._note(signal.SIGINT)
                with suppress(OSError):
                    os.write(2, _HINT)
            elif time.monotonic() - first > _ECHO_SECONDS:
                os._exit(128 + signal.SIGINT)


def _outlive_the_ranks() -> None:
    """For msrun's scheduler, without which the ranks fail within seconds. It ends when they have saved.

    If they were killed, it would wait for minutes, and it holds the GIL. So its handler of SIGTERM is libc's
    `alarm`, which is called with the signal's number, and has the kernel end the process 15 seconds later.
    On SIGINT, msrun kills it.
    """
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGTERM, libc.alarm)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
