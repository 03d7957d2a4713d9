"""Holds the watcher of one pytest session, from before its first conftest.py to its exit."""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import sys
import tempfile
import threading
from os import getpid  # bound now, as tests patch it
from typing import IO, Any

import pytest

from . import _restart, _settings
from ._journal import Journal
from ._timer import Timer, bound_exit
from ._watcher import moment


def last_words_file() -> str:
    """Returns a fresh name, under which a watcher can leave the report on a process that it ends."""
    return os.path.join(tempfile.gettempdir(), f"pytest-hangwatch-{os.urandom(12).hex()}")


def _flush_stdout() -> None:
    """Saves the summary from an exit that may be cut short."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()


class Guard:
    """Starts the watcher when a limit first needs it."""

    # A test may run pytest.main, and only the outermost session can be started again.
    _outermost: Guard | None = None

    def __init__(self, config: pytest.Config, options: argparse.Namespace) -> None:
        self.settings = _settings.Settings(config, options)
        self.binary = _settings.find_binary()
        self.timer: Timer | None = None
        self.journal: Journal | None = None
        # A copy of the log records of the running phase, for a watcher to read.
        self.log: IO[bytes] | None = None
        # Where the watcher of a fork of pytest-forked's leaves its report.
        self.fork_last_words = ""
        self.timed_out = False
        self.status = 1
        self._config, self._pid = config, getpid()
        self._origin: _restart.Origin | None = None
        self._hatch: _restart.Hatch | None = None
        if not self.binary:
            if self.settings.limit or self.settings.session_limit or self.settings.gpu_dump:
                raise _settings.no_binary()
            return

        # Capture is off at this point, or suspended.
        self._stderr = os.dup(2)
        self.fork_last_words = last_words_file()
        self._callers_threads = set(threading.enumerate())
        self._began = (0, 0)
        with contextlib.suppress(OSError), io.FileIO("/proc/loadavg") as loadavg:  # only a limit needs /proc
            self._began = moment(loadavg)
        if Guard._outermost is None:
            Guard._outermost = self
            self.journal = Journal(_restart.inherited_journal())
            self._origin = _restart.Origin.of(config)
        config.add_cleanup(self._close)
        if self.settings.session_limit or self.settings.gpu_dump:
            self.started().begin_phase("start", self.settings.session_limit)

    @property
    def worker(self) -> dict[str, Any] | None:
        """Is what xdist's controller has told this process, if it is a worker."""
        return getattr(self._config, "workerinput", None)

    def configure(self) -> None:
        """Takes in that the process has turned out to be a worker."""
        if self.timer:
            self._tell_fallback(self.timer)

    def running(self) -> Timer | None:
        """Returns the timer, unless it has lost its watcher or came along in a fork."""
        if self.timer and (self.timer.lost or not self.timer.watcher.is_ours()):
            self.timer.close()
            self.timer = None
        return self.timer

    def started(self) -> Timer:
        if timer := self.running():
            return timer
        if not self.binary:
            raise _settings.no_binary()
        with contextlib.suppress(OSError):
            self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        settings: dict[str, object] = {
            "grace": self.settings.grace,
            "reports": self.settings.reports,
            "gpu_dump": self.settings.gpu_dump,
            "locals": self.settings.locals,
            "mine": self.settings.mine,
            "captured": self.settings.captures_descriptors,
            "log": self.log.fileno() if self.log else 0,
            "session": {"boot": self._began[0], "pid": self._began[1]},
        }
        try:
            self.timer = Timer(self.binary, self._stderr, settings)
        except OSError as error:
            raise pytest.UsageError(f"{self.binary} did not start as hangwatch's watcher: {error}") from None
        for notice in self.timer.watcher.notices:
            self.say(notice)
        self._tell_fallback(self.timer)
        return self.timer

    def _tell_fallback(self, timer: Timer) -> None:
        """Tells the watcher what to do about an interpreter that does not come back."""
        last_words, restart = "", 0
        if getpid() != self._pid:
            last_words = self.fork_last_words
        elif self.worker is not None:
            last_words = self.worker.get("hangwatch_last_words", "")
            self.forgo_restart()
        elif hatch := self._installed_hatch():
            last_words, restart = hatch.last_words, hatch.signal
        timer.tell({"do": "fallback", "last_words": last_words, "restart": restart})

    def _installed_hatch(self) -> _restart.Hatch | None:
        if self._hatch is None and self._origin and self.journal:
            with contextlib.suppress(OSError, ImportError):  # then the process is only ended
                self._hatch = _restart.Hatch(self._origin, self.journal.open(), last_words_file())
        return self._hatch

    def forgo_restart(self) -> None:
        if self._hatch:
            self._hatch.remove()
        if self._origin:
            self._origin.close()
        if self.journal:
            self.journal.close()
        self._hatch = self._origin = None

    def say(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._stderr, text.encode(errors="replace") + b"\n")

    def _close(self) -> None:
        if outermost := Guard._outermost is self:
            Guard._outermost = None
        for lost in self.journal.untold if self.journal else []:
            self.say(lost.text)
        # Another program may have called pytest.main, and go on afterwards.
        ends_process = outermost and (self.worker is not None or _restart.pytest_is_main())
        timer = self.running()
        if timer and self.settings.session_limit and ends_process:
            timer.watcher.outlast_interpreter()
            _flush_stdout()
        else:
            if timer:
                timer.close()
            self.forgo_restart()
        if self.log:
            self.log.close()
        left_threads = any(not t.daemon and t not in self._callers_threads for t in threading.enumerate())
        if self.timed_out and outermost and left_threads:
            _flush_stdout()
            bound_exit(self.status, self.settings.grace, self._stderr)
        else:
            os.close(self._stderr)
