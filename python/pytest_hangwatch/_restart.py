"""Lets the watcher replace a pytest that is stuck in native code by a new one, in the same process.

Nothing is forked. A signal handler that needs no interpreter calls execve, which ends every thread and
frees what the process held on a GPU, while the shell that waits for pytest goes on waiting.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import mmap
import os
import signal
import struct
import sys
from pathlib import Path

import pytest

_JOURNAL = "HANGWATCH_PYTEST_JOURNAL"

# The handler calls one C function after another from the table that follows it at _TABLE.
# A row is the function's address and three arguments.
_TABLE = 32
_HANDLERS = {
    "x86_64": bytes.fromhex(
        "53"  # push rbx (aligns the stack)
        "488d1d18000000"  # lea rbx, [table]
        "488b7b08"  # next: mov rdi, [rbx+8]
        "488b7310"  # mov rsi, [rbx+16]
        "488b5318"  # mov rdx, [rbx+24]
        "31c0"  # xor eax, eax
        "ff13"  # call [rbx]
        "4883c320"  # add rbx, 32
        "ebea"  # jmp next
    ),
    "aarch64": struct.pack(
        "<5I",
        0x10000113,  # adr x19, table
        0xA9410A61,  # next: ldp x1, x2, [x19, 16]
        0xA8C20270,  # ldp x16, x0, [x19], 32
        0xD63F0200,  # blr x16
        0x17FFFFFD,  # b next
    ),
}


def pytest_is_main() -> bool:
    """Is false when another program has called pytest.main."""
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return module == "pytest.__main__" or os.path.basename("".join(sys.argv[:1])) in ("pytest", "py.test", "pytest-3")


def inherited_journal() -> int | None:
    """Returns the descriptor of the journal, if this pytest has taken the place of another."""
    pid, _, descriptor = os.environ.pop(_JOURNAL, "").partition(":")
    if pid != str(os.getpid()):
        return None
    os.set_inheritable(int(descriptor), False)
    return int(descriptor)


class Origin:
    """How the process was when pytest started. _relaunch.py makes it so again."""

    def __init__(self, command: list[str], folder: Path) -> None:
        self.command, self.environ = command, dict(os.environ)
        inherited = [fd for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2 and _is_inheritable(fd)]
        self.streams = [os.dup(fd) for fd in range(3)]
        self.state: dict[str, object] = {
            "folder": str(folder),
            "inherited": inherited,
            "streams": self.streams,
            "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
            "ignored": [number for number in signal.valid_signals() if signal.getsignal(number) == signal.SIG_IGN],
        }

    @classmethod
    def of(cls, config: pytest.Config) -> Origin | None:
        """Returns None for a session that a command line cannot repeat."""
        invocation = config.invocation_params
        if invocation.plugins or not sys.executable:
            return None
        try:
            if pytest_is_main():
                words = getattr(sys, "orig_argv", None) or _command_line()
                return cls([sys.executable, *words[1:]], invocation.dir)
            path = [os.fspath(folder) for folder in sys.path]
            program = f"import sys; sys.path[:] = {path!r}; import pytest; sys.exit(pytest.main())"
            return cls([sys.executable, "-c", program, *map(os.fspath, invocation.args)], invocation.dir)
        except OSError:  # a standard stream is closed
            return None

    def close(self) -> None:
        for fd in self.streams:
            with contextlib.suppress(OSError):
                os.close(fd)


def _command_line() -> list[str]:
    return os.fsdecode(Path("/proc/self/cmdline").read_bytes()).split("\0")[:-1]


def _is_inheritable(fd: int) -> bool:
    try:
        return os.get_inheritable(fd)
    except OSError:  # the listing's own
        return False


class Hatch:
    """The handler, installed. Raises OSError where there can be none."""

    def __init__(self, origin: Origin, journal: int, last_words: str) -> None:
        import ctypes
        import fcntl

        handler = _HANDLERS.get(os.uname().machine)
        if handler is None or struct.calcsize("P") != 8:
            raise OSError("no handler for this processor")
        self.last_words, self.signal = last_words, signal.SIGRTMAX - 3
        state = {**origin.state, "journal": journal, "last_words": last_words}
        script = str(Path(__file__).with_name("_relaunch.py"))
        argv = [sys.executable, "-I", "-S", script, json.dumps(state), *origin.command]
        environ = [
            f"{name}={value}" for name, value in {**origin.environ, _JOURNAL: f"{os.getpid()}:{journal}"}.items()
        ]
        kept = [*origin.streams, journal]

        # The memory is mapped through libc and never freed, as the handler must outlast the interpreter.
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_ssize_t
        strings = [os.fsencode(text) + b"\0" for text in argv + environ]
        lists_at = _TABLE + 32 * (len(kept) + 2)
        strings_at = lists_at + 8 * (len(strings) + 2)
        size = ctypes.c_size_t(strings_at + sum(map(len, strings)))
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        base = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))
        if base == -1:
            raise OSError(ctypes.get_errno(), "mmap")

        def row(function: str, first: int, second: int = 0, third: int = 0) -> bytes:
            return struct.pack("4Q", ctypes.cast(libc[function], ctypes.c_void_p).value, first, second, third)

        addresses = list(itertools.accumulate(map(len, strings[:-1]), initial=base + strings_at))
        lists = [*addresses[: len(argv)], 0, *addresses[len(argv) :], 0]
        image = b"".join(
            [
                handler.ljust(_TABLE, b"\0"),
                *(row("fcntl", fd, fcntl.F_SETFD, 0) for fd in kept),
                row("execve", addresses[0], base + lists_at, base + lists_at + 8 * (len(argv) + 1)),
                row("_exit", pytest.ExitCode.TESTS_FAILED),
                struct.pack(f"{len(lists)}Q", *lists),
                *strings,
            ]
        )
        ctypes.memmove(base, image, len(image))
        if libc.mprotect(ctypes.c_void_p(base), size, mmap.PROT_READ | mmap.PROT_EXEC) != 0:
            raise OSError(ctypes.get_errno(), "mprotect")
        self._set_handler = libc.signal
        self._set_handler(self.signal, ctypes.c_void_p(base))

    def remove(self) -> None:
        self._set_handler(self.signal, None)
