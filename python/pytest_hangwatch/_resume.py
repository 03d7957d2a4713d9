"""Records each result, and in a pytest that was started again reports those of its predecessors."""

from __future__ import annotations

import collections
import itertools
import warnings
from typing import Any

import pytest

from . import _continuity, _rerun
from ._guard import Guard
from ._hooks import Wrapper, hook
from ._journal import Entry, Journal, LastWords, warned
from ._lost import closing
from ._timer import short_id


class Resumption:
    def __init__(self, config: pytest.Config, guard: Guard, journal: Journal) -> None:
        self._config, self._guard, self._journal = config, guard, journal
        self._hangs = [record for record in journal.earlier if isinstance(record, LastWords)]
        self._replaying = False
        if self._hangs:
            _continuity.keep_log_file(config)
            config.pluginmanager.register(_rerun.Reruns(), "hangwatch-reruns")

    def pytest_report_header(self) -> list[str]:
        return [f"hangwatch: started again after a hang in {self._hangs[-1].test}"] if self._hangs else []

    @hook(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._record(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str, nodeid: str) -> None:
        if when == "runtest":  # the others come again by themselves
            self._record(warned(nodeid, warning_message))

    def _record(self, entry: Entry) -> None:
        if self._replaying or self._config.pluginmanager.has_plugin("dsession"):
            return
        try:
            self._journal.add(self._config, entry)
        except OSError as error:
            self._guard.forgo_restart()
            self._guard.say(
                f"\nhangwatch: a hang in native code would now end this session: no results can be kept ({error})"
            )

    @hook(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> pytest.CollectReport | None:
        for hang in self._hangs:
            if hang.phase == "collect" and hang.test == collector.nodeid:
                self._journal.untold = [other for other in self._journal.untold if other is not hang]
                return pytest.CollectReport(collector.nodeid, "failed", hang.text.rstrip(), [])
        return None

    @hook(hookwrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        if self._hangs:
            _continuity.backdate(self._config, self._journal.began)
        if any(hang.phase != "collect" for hang in self._hangs):
            self._resume(session)
        yield

    def _resume(self, session: pytest.Session) -> None:
        reports = self._earlier_reports(session)
        broken_collection = session.testsfailed and not self._config.option.continue_on_collection_errors
        self._replay(reports)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)
        collected = {short_id(item.nodeid) for item in session.items}
        if broken_collection or any(hang.phase != "collect" and hang.test not in collected for hang in self._hangs):
            # Under another id the test that hung would run again, and so on for ever.
            raise session.Interrupted("the tests that were collected after the hang are not those from before it")

        done = collections.Counter(report.nodeid for report in reports if report.when in ("teardown", "???"))
        remaining = []
        for item in session.items:
            done[item.nodeid] -= 1
            if done[item.nodeid] < 0:
                remaining.append(item)
        session.items[:] = remaining
        # pytest would take the failures so far for errors of the collection.
        self._config.option.continue_on_collection_errors = True

    def _earlier_reports(self, session: pytest.Session) -> list[pytest.TestReport]:
        """A hang that may be rerun gets no report here: its test is run again, and fails with it then."""
        items = {short_id(item.nodeid): item for item in reversed(session.items)}
        reports: list[pytest.TestReport] = []
        for record in self._journal.earlier:
            if not isinstance(record, LastWords):
                reports.append(self._config.hook.pytest_report_from_serializable(config=self._config, data=record))
                continue
            if record.phase == "collect":
                continue
            item = items.get(record.test)
            if item and record.phase != "teardown" and _rerun.may_be_rerun(item):
                reports = [report for report in reports if report.nodeid != item.nodeid]
                _rerun.owed_by(item).append(record)
                continue
            nodeid, location = (item.nodeid, item.location) if item else (record.test, (record.test, None, ""))
            failed = pytest.TestReport(nodeid, location, {}, "failed", None, "call")
            record.fill(failed, reports[-1] if reports else None)
            reports += [failed] if record.phase == "teardown" else [failed, closing(failed)]
        return reports

    def _replay(self, reports: list[pytest.TestReport]) -> None:
        hooks: Any = self._config.hook
        self._replaying = True
        for nodeid, group in itertools.groupby(reports, lambda report: report.nodeid):
            of_test = list(group)
            hooks.pytest_runtest_logstart(nodeid=nodeid, location=of_test[0].location)
            for report in of_test:
                hooks.pytest_runtest_logreport(report=report)
            hooks.pytest_runtest_logfinish(nodeid=nodeid, location=of_test[0].location)
        for nodeid, category, text, file, line in self._journal.warned:
            warning = warnings.WarningMessage(text, type(category, (Warning,), {}), file, line)
            hooks.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": warning, "when": "runtest", "nodeid": nodeid, "location": None}
            )
        self._replaying = False
        self._journal.untold = []
