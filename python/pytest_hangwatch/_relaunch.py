"""Runs in place of a hung pytest: undoes what its tests have done to the process, and starts pytest again.

    python _relaunch.py STATE COMMAND...

It is a script, so that nothing is imported while the process is in that state. _restart.py makes its arguments.
"""

import contextlib
import json
import marshal
import os
import signal
import sys
from typing import Any


def take_last_words(state: dict[str, Any]) -> bool:
    """Moves them to the journal. That the file has gone tells the watcher that they are safe."""
    try:
        with open(state["last_words"], "rb") as words, open(state["journal"], "ab", closefd=False) as journal:
            journal.write(marshal.dumps(words.read()))
        os.unlink(state["last_words"])
    except OSError:
        return False
    return True


def restore_descriptors(state: dict[str, Any]) -> None:
    for standard, saved in enumerate(state["streams"]):
        os.dup2(saved, standard)
    # Native libraries leave sockets, locks and devices open across an exec.
    for fd in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, state["journal"], *state["inherited"]}:
        with contextlib.suppress(OSError):
            os.close(fd)


def restore_signals(state: dict[str, Any]) -> None:
    for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
        signal.setitimer(timer, 0)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        if number >= signal.SIGRTMIN:
            signal.signal(number, signal.SIG_IGN)  # drops one that is pending, such as the watcher's interruption
        signal.signal(number, signal.SIG_IGN if number in state["ignored"] else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, state["blocked"])


def main() -> None:
    state, command = json.loads(sys.argv[1]), sys.argv[2:]
    # There are none after a hang in the session's start or exit, which a new pytest would only repeat.
    if not take_last_words(state):
        sys.exit(1)
    restore_descriptors(state)
    restore_signals(state)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    os.chdir(state["folder"])
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
