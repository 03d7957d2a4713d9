"""Fails the test of a process that its watcher had to end: a worker of xdist's, or a fork of pytest-forked's."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import pytest

from . import _xdist
from ._guard import Guard, last_words_file
from ._hooks import Wrapper, hook
from ._journal import LastWords

# The phase that both plugins give to the report of a crash.
_CRASHED = "???"


class LostWorkers:
    def __init__(self, config: pytest.Config, guard: Guard) -> None:
        self._config, self._guard = config, guard
        # By worker, the latest report.
        self._latest: dict[object, pytest.TestReport] = {}
        # By worker, the hang for which xdist is about to report a crash.
        self._untold: dict[object, LastWords] = {}
        # By file, the report on a worker that was lost in collecting it.
        self._hung_files: dict[str, str] = {}

    @hook(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if node.gateway.spec.popen and not node.gateway.spec.via:  # on this machine
            node.workerinput["hangwatch_last_words"] = last_words_file()
            node.workerinput["hangwatch_hung_files"] = self._hung_files

    @hook(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        """In a worker, fails a file on which an earlier worker hung."""
        text = (self._guard.worker or {}).get("hangwatch_hung_files", {}).get(collector.nodeid)
        return pytest.CollectReport(collector.nodeid, "failed", text, []) if text else None

    @hook(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if (words := self._last_words(node)) is None:
            return
        _xdist.spare_a_restart(self._config)
        if words.phase == "collect":
            self._hung_files.setdefault(words.test, words.text.rstrip())
        else:
            self._untold[node] = words
            _xdist.retire_hung_test(self._config, node)

    @hook(hookwrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Wrapper:
        """Puts the report in place of "crashed"."""
        node = getattr(report, "node", None)
        earlier, self._latest[node] = self._latest.get(node), report
        words = (self._untold.pop(node, None) or self._last_words(node)) if report.when == _CRASHED else None
        if words is None:
            yield
            return
        outcome = report.outcome  # pytest-rerunfailures or xfail may have changed it
        words.fill(report, earlier)
        report.outcome = outcome
        yield
        if report.when != "teardown":
            self._config.hook.pytest_runtest_logreport(report=closing(report))

    def _last_words(self, node: Any) -> LastWords | None:
        """Takes those of a worker or, for None, of a fork."""
        path = self._guard.fork_last_words if node is None else node.workerinput.get("hangwatch_last_words", "")
        try:
            words = LastWords.parse(Path(path).read_bytes())
            Path(path).unlink()
        except (OSError, ValueError):
            return None
        return words


def closing(report: pytest.TestReport) -> pytest.TestReport:
    """Returns the report of a teardown that never ran. JUnit's writer finishes a case, with its output, only there."""
    teardown = copy.copy(report)
    teardown.when, teardown.outcome, teardown.longrepr, teardown.duration = "teardown", "passed", None, 0
    vars(teardown).pop("wasxfail", None)
    return teardown
