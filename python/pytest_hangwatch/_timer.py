"""Arms the watcher, and turns its report into an exception in the test."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import warnings
import zlib
from types import FrameType

import pytest

from ._settings import SECOND
from ._watcher import Span, Watcher, now

# A test that goes on after an interruption, in a finally block or a retry loop, has at most this long until the next.
_UNWIND_TIME = 10 * SECOND
_LONGEST_ID = 1000


def short_id(nodeid: str) -> str:
    """Cuts an id that spells out large parameters, and keeps it apart from others that start alike."""
    if len(nodeid) <= _LONGEST_ID:
        return nodeid
    return f"{nodeid[:_LONGEST_ID]}...{zlib.crc32(nodeid.encode(errors='replace')):08x}"


class Timer:
    """Counts down one limit at a time. It raises only in phases where pytest expects exceptions."""

    def __init__(self, binary: str, stderr: int, settings: dict[str, object]) -> None:
        self.failure: BaseException | None = None
        self.lost = False
        self._stderr = stderr
        self._left = 0
        self._deadline: int | None = None
        self._signal = signal.SIGRTMAX - 5 if threading.current_thread() is threading.main_thread() else 0
        self.watcher = Watcher(binary, stderr, {"interrupt": self._signal, **settings})
        self._span = Span(since=self.watcher.moment())
        self._old_handler = signal.signal(self._signal, self._interrupt) if self._signal else None

    def close(self) -> None:
        self._deadline = None
        self.watcher.close()
        if self._old_handler is not None:
            with contextlib.suppress(ValueError):  # not the main thread
                signal.signal(self._signal, self._old_handler)

    def begin_test(self, test: str) -> None:
        self._span = Span(short_id(test), since=self.watcher.moment())

    def begin_phase(self, phase: str, limit: int, prefix: str = "") -> None:
        # The phases share one limit, but the teardown of a test that has used it up gets it afresh.
        span = self._span
        if limit != span.limit or span.interruptions:
            span.limit = self._left = limit
        span.phase, span.prefix, span.began, span.interruptions = phase, prefix, now(), 0
        self.start()

    def begin_part(self, name: str, phase: str) -> None:
        """Goes on to another file or stage, with the time that is left."""
        self.stop()
        self._span.test, self._span.since = short_id(name), self.watcher.moment()
        self.begin_phase(phase, self._span.limit)

    def spare_children(self) -> None:
        """Keeps the processes started so far from being ended with the test."""
        self._span.since = self.watcher.moment()
        if self._deadline is not None:
            self.stop()
            self.start()

    def tell(self, message: dict[str, object]) -> None:
        """Sends an order that leaves the limit as it is."""
        try:
            self.watcher.tell(message)
        except OSError as error:
            self._lose(error)

    def start(self) -> None:
        if not self._span.limit or self.lost or not self.watcher.is_ours():
            return
        self._deadline = now() + self._left
        try:
            self.watcher.arm(self._span, self._deadline)
        except OSError as error:
            self._lose(error)

    def stop(self) -> BaseException | None:
        """Returns the failure, if the limit has just fired."""
        deadline, self._deadline = self._deadline, None
        if deadline is None or not self.watcher.is_ours():
            return None
        try:
            self.watcher.disarm()
            # Read after the message was sent: if there is time left, the watcher cannot fire any more.
            self._left = deadline - now()
            if self._left > 0:
                return None
            finding = self.watcher.ask({"do": "collect"})
        except OSError as error:
            self._lose(error)
            return None
        if not finding["text"]:  # it was too close to call, or a debugger held the test
            self._left = self._span.limit
            return None
        self._left = min(self._span.limit, _UNWIND_TIME)
        self._span.interruptions += 1
        failure = pytest.fail.Exception(finding["text"].rstrip(), pytrace=not finding["python"])
        self.failure = self.failure or failure
        return failure

    def gpu_fault(self) -> BaseException | None:
        """Returns a failure if CUDA has written a dump that nobody asked for. The timer must be stopped."""
        if self.lost or not self.watcher.is_ours():
            return None
        try:
            text = self.watcher.ask({"do": "faults", "test": self._span.test})["text"]
        except OSError as error:
            self._lose(error)
            return None
        return pytest.fail.Exception(text.rstrip(), pytrace=False) if text else None

    def _interrupt(self, _signal: int, frame: FrameType | None) -> None:
        __tracebackhide__ = True
        if self._deadline is not None:
            failure = self.stop()
            self.start()
            # The plugin's own bookkeeping is not cut short; the phase fails all the same.
            if failure and not (frame and frame.f_globals.get("__package__") == __package__):
                raise failure from None

    def _lose(self, error: OSError) -> None:
        self.lost, self._deadline = True, None
        message = f"hangwatch's watcher has gone ({error}), so {self._span.test or 'the session'} had no limit"
        try:
            warnings.warn(pytest.PytestWarning(message), stacklevel=1)
        except pytest.PytestWarning:  # under `-W error`; the test is not at fault
            with contextlib.suppress(OSError):
                os.write(self._stderr, message.encode(errors="replace") + b"\n")


def bound_exit(status: int, grace: int, stderr: int) -> None:
    """Keeps the threads that a failed test left stuck from holding up the interpreter's exit for ever."""
    exiting = threading.Event()

    def leave() -> None:
        exiting.wait()
        threading.Event().wait(grace / SECOND)
        with contextlib.suppress(OSError):
            os.write(stderr, b"hangwatch: exiting without the threads that a timed-out test left behind\n")
        os._exit(status)

    # Unlike atexit, this runs before the interpreter waits for its threads.
    if register := getattr(threading, "_register_atexit", None):
        threading.Thread(target=leave, name="hangwatch", daemon=True).start()
        register(exiting.set)
