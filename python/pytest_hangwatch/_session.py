"""The limit for what lies outside the tests: start-up with collection, and the exit."""

from __future__ import annotations

import pytest

from ._guard import Guard
from ._hooks import Wrapper, hook
from ._timer import Timer


class SessionLimit:
    def __init__(self, config: pytest.Config, guard: Guard) -> None:
        self._config, self._guard = config, guard
        self._collecting = True

    def _timer(self) -> Timer | None:
        return self._guard.running() if self._guard.settings.session_limit else None

    @hook(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        timer = self._timer()
        if not (timer and self._collecting and isinstance(collector, pytest.File)):
            yield
            return
        timer.begin_part(collector.nodeid, "collect")
        outcome = yield
        timer.begin_part("", "start")
        if failure := timer.failure:
            timer.failure, self._guard.timed_out = None, True
            outcome.force_result(pytest.CollectReport(collector.nodeid, "failed", str(failure), []))

    @hook(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Wrapper:
        self._collecting = False
        if timer := self._timer():
            timer.stop()
        yield

    @hook(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        # xdist's controller waits for its workers here. They have limits of their own, and its summary is still to come.
        waits_for_workers = self._config.pluginmanager.has_plugin("dsession")
        if not waits_for_workers:
            self._begin_exit()
        yield
        self._guard.status = int(session.exitstatus)
        if waits_for_workers:
            self._begin_exit()

    def _begin_exit(self) -> None:
        if timer := self._timer():
            timer.stop()
            timer.begin_test("")
            timer.begin_phase("exit", self._guard.settings.session_limit)
