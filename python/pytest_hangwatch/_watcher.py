"""The process that keeps the time. internal/run/pytestwatch describes what is said to it."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import socket
import struct
import subprocess
import time
from dataclasses import dataclass
from json import JSONDecodeError, dumps, loads  # bound now, like the clock, as tests patch modules
from os import getpid
from time import clock_gettime_ns
from typing import Any

_PROTOCOL = 3
_PATIENCE = 120  # seconds; every step of the watcher has a shorter deadline of its own
_NO_SIGPIPE = 0x4000  # MSG_NOSIGNAL, which not every system that imports this has
_PR_SET_PTRACER = 0x59616D61


def now() -> int:
    return clock_gettime_ns(time.CLOCK_MONOTONIC)


def moment(loadavg: io.FileIO) -> tuple[int, int]:
    loadavg.seek(0)
    return clock_gettime_ns(time.CLOCK_BOOTTIME), int(loadavg.read(256).split()[-1])


@dataclass
class Span:
    """What a limit is on: a phase of a test, the collection of a file, or the session's start or exit."""

    test: str = ""
    phase: str = ""
    # What the failure's message starts with.
    prefix: str = ""
    began: int = 0
    limit: int = 0
    interruptions: int = 0
    # The processes that were started after this moment are the test's own.
    since: tuple[int, int] = (0, 0)


class Watcher:
    """Its methods raise OSError if the process cannot be started or has gone."""

    def __init__(self, binary: str, stderr: int, settings: dict[str, object]) -> None:
        self._owner = getpid()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):  # settimeout would add a poll to each message
            self._socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", _PATIENCE, 0))
        self._answers = self._socket.makefile("rb")
        self._replaced: dict[str, str | None] = {}
        self._loadavg = io.FileIO("/proc/loadavg")
        try:
            with theirs:
                theirs.setblocking(True)
                # Its own session keeps Ctrl-C from it.
                command = [binary, "internal-pytest"]
                subprocess.run(
                    command,
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=stderr,
                    start_new_session=True,
                    check=False,
                )
            welcome = self.ask({"protocol": _PROTOCOL, "pid": self._owner, "kill": _fatal_signal(), **settings})
        except BaseException:
            self.close()
            raise
        self._replaced = {name: os.environ.get(name) for name in welcome["environ"]}
        os.environ.update(welcome["environ"])
        self.notices: list[str] = welcome.get("notices") or []
        if welcome["yama"]:
            _admit(welcome["pid"])

    def is_ours(self) -> bool:
        """Is false in a fork of pytest, which must leave the watcher alone."""
        return getpid() == self._owner

    def moment(self) -> tuple[int, int]:
        """Returns what tells the processes started so far from later ones."""
        return moment(self._loadavg)

    def arm(self, span: Span, deadline: int) -> None:
        # Every test sends three of these, and dumps takes several times as long over a dict.
        self._send(
            f'{{"do":"arm","test":{dumps(span.test)},"phase":"{span.phase}","began":{span.began},'
            f'"deadline":{deadline},"limit":{span.limit},"interruptions":{span.interruptions},'
            f'"prefix":{dumps(span.prefix)},"since":{{"boot":{span.since[0]},"pid":{span.since[1]}}}}}'
        )

    def disarm(self) -> None:
        self._send('{"do":"disarm"}')

    def tell(self, message: dict[str, object]) -> None:
        self._send(dumps(message))

    def _send(self, message: str) -> None:
        self._socket.sendall(message.encode() + b"\n", _NO_SIGPIPE)

    def ask(self, message: dict[str, object]) -> Any:
        self.tell(message)
        try:
            return loads(self._answers.readline())
        except JSONDecodeError:
            raise ConnectionError("it ended without an answer") from None

    def outlast_interpreter(self) -> None:
        """Keeps the socket open until the process ends, through the interpreter's clean-up."""
        os.dup(self._socket.fileno())
        self.forget()

    def close(self) -> None:
        """Returns when the watcher has exited."""
        if self.is_ours():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
                self._answers.read()
        self.forget()

    def forget(self) -> None:
        for close in (self._answers.close, self._socket.close, self._loadavg.close):
            with contextlib.suppress(OSError):
                close()
        for name, value in self._replaced.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _admit(watcher: int) -> None:
    """Lets the watcher read this process and its forks, which Yama allows only to ancestors."""
    import ctypes

    prctl = ctypes.CDLL(None).prctl

    def name_watcher() -> None:
        prctl(_PR_SET_PTRACER, *map(ctypes.c_ulong, (watcher, 0, 0, 0)))

    name_watcher()
    os.register_at_fork(after_in_child=name_watcher)


def _fatal_signal() -> int:
    """Returns a signal that ends this process without the interpreter's help."""
    if getpid() != 1:
        return signal.SIGKILL
    # A container's first process gets no signal that it does not handle, not even SIGKILL.
    import ctypes

    libc, number = ctypes.CDLL(None), signal.SIGRTMAX - 4
    libc.signal(number, libc._exit)
    return number
