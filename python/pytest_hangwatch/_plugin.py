"""The limit for each test: the hooks of pytest and of pytest-timeout."""

from __future__ import annotations

import contextlib
import io
from typing import IO, Any

import pytest

from . import _settings
from ._guard import Guard
from ._hooks import Wrapper, hook

# What pytest-timeout asked for: the limit, whether it leaves out the fixtures, and how its failure would start.
_SERVED = pytest.StashKey[tuple[int, bool, str]]()
_NOT_SERVED = (0, False, "")


class _Tee(io.StringIO):
    """Stands in for the buffer of pytest's log handler, which dies with the process, and keeps a copy in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__()
        self._file = file

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError, ValueError):
            self._file.write(text.encode(errors="replace"))
        return super().write(text)


class Plugin:
    def __init__(self, config: pytest.Config, guard: Guard) -> None:
        self._config, self._guard = config, guard
        self._limit = guard.settings.limit
        self._refusal: BaseException | None = None
        self._in_phase = False

    def _limit_of(self, item: pytest.Item, phase: str) -> int:
        if _settings.under_debugger():
            return 0
        if (marked := _settings.marked_limit(item)) is not None:
            return marked
        served, call_only, _ = item.stash.get(_SERVED, _NOT_SERVED)
        theirs = item.get_closest_marker("timeout") if self._config.pluginmanager.has_plugin("timeout") else None
        if theirs and 0 in (*theirs.args[:1], theirs.kwargs.get("timeout")):
            return 0
        theirs_wins = theirs or not self._limit
        covers_phase = phase == "call" or not call_only
        if served and theirs_wins and covers_phase:
            return served
        return self._limit or 0

    def pytest_report_header(self) -> list[str]:
        return [f"hangwatch: {self._limit / _settings.SECOND:g}s for each test"] if self._limit else []

    @hook(tryfirst=True)
    def pytest_collection(self) -> None:
        # Early, so that under Yama what a test module starts on import can be read too.
        if self._limit and not self._config.pluginmanager.has_plugin("dsession") and self._guard.worker is None:
            self._guard.started()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A worker cannot report a usage error, so there the test fails with it.
        if self._guard.worker is None:
            for item in session.items:
                if _settings.marked_limit(item):
                    self._guard.started()

    def _phase(self, item: pytest.Item, phase: str) -> Wrapper:
        guard, fresh = self._guard, phase == "setup"
        timer = guard.running() if fresh else guard.timer
        try:
            limit = self._limit_of(item, phase)
            if timer is None and (limit or guard.settings.gpu_dump):
                timer, fresh = guard.started(), True
        except pytest.UsageError as error:
            limit = 0
            if phase != "teardown":
                self._refusal = pytest.fail.Exception(str(error), pytrace=False)
        if timer is None:
            yield
            return
        if fresh:
            timer.begin_test(item.nodeid)
        self._copy_log()
        self._in_phase = True
        timer.begin_phase(phase, limit, item.stash.get(_SERVED, _NOT_SERVED)[2])
        yield
        self._in_phase = False
        timer.stop()
        if guard.settings.gpu_dump:
            self._refusal = timer.gpu_fault() or self._refusal

    def _copy_log(self) -> None:
        handler = getattr(self._config.pluginmanager.get_plugin("logging-plugin"), "report_handler", None)
        if handler is None or (file := self._guard.log) is None:
            return
        with contextlib.suppress(OSError):
            if file.tell():
                file.truncate(file.seek(0))
            earlier, handler.stream = handler.stream.getvalue(), _Tee(file)
            if earlier:
                handler.stream.write(earlier)

    @hook(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        yield from self._phase(item, "setup")

    @hook(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        yield from self._phase(item, "call")

    @hook(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        yield from self._phase(item, "teardown")

    @hook(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        yield
        if self._guard.timer and fixturedef.scope != "function":
            self._guard.timer.spare_children()

    @hook(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        """Fails the phase with the report, even if the test swallowed the exception or raised another."""
        __tracebackhide__ = True
        timer = self._guard.timer
        if self._in_phase:
            # A subtest has ended. It would swallow the failure, and the test would go on with no time left.
            if timer and timer.failure:
                raise timer.failure from None
            yield
            return
        failure, self._refusal = self._refusal, None
        if timer and timer.failure:
            failure, timer.failure, self._guard.timed_out = timer.failure, None, True
        if failure and not _raised(call, failure):
            try:
                raise failure from None
            except pytest.fail.Exception:
                call.excinfo = pytest.ExceptionInfo.from_current()
        outcome = yield
        # unittest's cases keep results of their own, which replace the exception.
        if failure and not _raised(call, failure):
            report = outcome.get_result()
            report.outcome, report.longrepr = "failed", str(failure)

    def pytest_enter_pdb(self) -> None:
        if self._guard.timer:
            self._guard.timer.stop()

    def pytest_leave_pdb(self) -> None:
        if self._guard.timer and self._in_phase:
            self._guard.timer.start()

    @hook(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        """Takes over a limit of pytest-timeout's. Without the binary, that plugin keeps it."""
        if not self._guard.binary or self._limit == 0:
            return None
        # Suites match this text, as in only_rerun="Timeout". Releases before 2.4 have no constant for it.
        wording = getattr(self._config.pluginmanager.get_plugin("timeout"), "PYTEST_FAILURE_MESSAGE", "Timeout >%ss")
        limit = _settings.duration(settings.timeout, "pytest-timeout")
        item.stash[_SERVED] = limit, bool(settings.func_only), wording % settings.timeout + " "
        return True

    @hook(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> bool | None:
        """Cancels nothing: the timer stops with each phase, and a failed test's teardown keeps its limit."""
        return True if _SERVED in item.stash else None


def _raised(call: pytest.CallInfo[None], failure: BaseException) -> bool:
    return call.excinfo is not None and call.excinfo.value is failure
