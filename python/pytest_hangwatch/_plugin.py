"""The hooks: those of pytest, pytest-timeout and xdist."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, TypeVar

import pytest

from . import _settings
from ._timer import Timer, bound_exit

Wrapper = Generator[None, Any, None]
F = TypeVar("F", bound=Callable[..., object])

# What pytest-timeout asked for: the limit, and whether it leaves out the fixtures.
_SERVED = pytest.StashKey[tuple[int, bool]]()


def _hook(**options: Any) -> Callable[[F], F]:
    """Is pytest.hookimpl, which has no types before pluggy 1.3."""
    decorator: Callable[[F], F] = pytest.hookimpl(**options)
    return decorator


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._limit = _settings.time_setting(config, "timeout")
        self._grace = _settings.time_setting(config, "grace") or 2 * _settings.SECOND
        self._reports = _settings.reports_folder(config)
        self._binary = _settings.find_binary()
        if self._limit and not self._binary:
            raise _settings.no_binary()
        self._stderr = os.dup(2)  # the real one: capture is suspended while plugins are configured
        self._worker: dict[str, Any] | None = getattr(config, "workerinput", None)
        self._timer: Timer | None = None
        self._refusal: BaseException | None = None
        self._in_phase = self._timed_out = False
        self._status = 1

    def _started(self) -> Timer:
        if self._timer is None:
            if not self._binary:
                raise _settings.no_binary()
            last_words = (self._worker or {}).get("hangwatch_last_words", "")
            settings = {"grace": self._grace, "reports": self._reports, "last_words": last_words}
            try:
                self._timer = Timer(self._binary, self._stderr, settings)
            except OSError as error:
                raise pytest.UsageError(f"{self._binary} did not start as hangwatch's watcher: {error}") from None
        return self._timer

    def _limit_of(self, item: pytest.Item, phase: str) -> int:
        if "pydevd" in sys.modules:  # an IDE's debugger
            return 0
        if (marked := _settings.marked_limit(item)) is not None:
            return marked
        served, call_only = item.stash.get(_SERVED, (0, False))
        theirs = item.get_closest_marker("timeout") if self._config.pluginmanager.has_plugin("timeout") else None
        if theirs and 0 in (*theirs.args[:1], theirs.kwargs.get("timeout")):
            return 0
        if served and (theirs or not self._limit) and (phase == "call" or not call_only):
            return served
        return self._limit or 0

    def pytest_report_header(self) -> list[str]:
        return [f"hangwatch: {self._limit / _settings.SECOND:g}s for each test"] if self._limit else []

    @_hook(tryfirst=True)
    def pytest_collection(self) -> None:
        # Early, so that under Yama what a test module starts on import can be read too.
        if self._limit and not self._config.pluginmanager.has_plugin("dsession") and self._worker is None:
            self._started()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A worker cannot report a usage error, so there the test fails with it.
        if self._worker is None:
            for item in session.items:
                if _settings.marked_limit(item):
                    self._started()

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        self._status = int(exitstatus)

    def pytest_unconfigure(self) -> None:
        if self._timer:
            self._timer.close()
        if self._timed_out:
            bound_exit(self._status, self._grace, self._stderr)
        else:
            os.close(self._stderr)

    def _phase(self, item: pytest.Item, phase: str) -> Wrapper:
        fresh = phase == "setup"
        if fresh and self._timer and self._timer.lost:
            self._timer.close()
            self._timer = None
        try:
            if (limit := self._limit_of(item, phase)) and self._timer is None:
                self._started()
                fresh = True
        except pytest.UsageError as error:
            limit = 0
            if phase != "teardown":
                self._refusal = pytest.fail.Exception(str(error), pytrace=False)
        if (timer := self._timer) is None:
            yield
            return
        if fresh:
            timer.begin_test(item.nodeid)
        self._in_phase = True
        timer.begin_phase(limit)
        yield
        self._in_phase = False
        timer.stop()

    @_hook(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        yield from self._phase(item, "setup")

    @_hook(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        yield from self._phase(item, "call")

    @_hook(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        yield from self._phase(item, "teardown")

    @_hook(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        yield
        if self._timer and fixturedef.scope != "function":
            self._timer.spare_children()

    @_hook(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        """Fails the phase with the report, even if the test swallowed the exception or raised another."""
        failure = None
        if not self._in_phase:  # a subtest's report is made inside one
            failure, self._refusal = self._refusal, None
            if self._timer and self._timer.failure:
                self._timer.stop()
                failure, self._timer.failure, self._timed_out = self._timer.failure, None, True
        if failure and not (call.excinfo and call.excinfo.value is failure):
            try:
                raise failure from None
            except pytest.fail.Exception:
                call.excinfo = pytest.ExceptionInfo.from_current()
        outcome = yield
        # unittest's cases keep results of their own, which replace the exception.
        if failure and not (call.excinfo and call.excinfo.value is failure):
            report = outcome.get_result()
            report.outcome, report.longrepr = "failed", str(failure)

    def pytest_enter_pdb(self) -> None:
        if self._timer:
            self._timer.stop()

    def pytest_leave_pdb(self) -> None:
        if self._timer and self._in_phase:
            self._timer.start()

    @_hook(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> bool | None:
        """Takes over a limit of pytest-timeout's. Without the binary, that plugin keeps it."""
        if not self._binary or self._limit == 0:
            return None
        item.stash[_SERVED] = _settings.duration(settings.timeout, "pytest-timeout"), bool(settings.func_only)
        return True

    @_hook(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> bool | None:
        """Cancels nothing: the timer stops with each phase, and a failed test's teardown keeps its limit."""
        return True if _SERVED in item.stash else None

    @_hook(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if node.gateway.spec.popen and not node.gateway.spec.via:  # on this machine
            name = f"pytest-hangwatch-{os.urandom(12).hex()}"
            node.workerinput["hangwatch_last_words"] = os.path.join(tempfile.gettempdir(), name)

    @_hook(optionalhook=True, tryfirst=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        """Puts the report in place of xdist's "worker crashed"."""
        with contextlib.suppress(KeyError, OSError):
            file = Path(report.node.workerinput["hangwatch_last_words"])
            report.longrepr = file.read_text(encoding="utf-8", errors="replace").rstrip()
            file.unlink()
