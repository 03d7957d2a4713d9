"""Lets a plugin that reruns failures see a hang which ended the pytest before this one.

The test is run again, and each attempt that hung fails at once with its report. What follows is up to that plugin.
"""

from __future__ import annotations

import pytest

from ._hooks import Wrapper, hook
from ._journal import LastWords

_OWED = pytest.StashKey[list[LastWords]]()


def owed_by(item: pytest.Item) -> list[LastWords]:
    """Returns the hangs that the item's next attempts are to fail with."""
    none: list[LastWords] = []
    return item.stash.setdefault(_OWED, none)


def may_be_rerun(item: pytest.Item) -> bool:
    config = item.config
    if not config.pluginmanager.has_plugin("rerunfailures"):
        return False
    return bool(item.get_closest_marker("flaky") or config.getoption("reruns", None) or config.getini("reruns"))


class Reruns:
    def __init__(self) -> None:
        self._failing: LastWords | None = None

    def _fail_if_owed(self, item: pytest.Item, phase: str) -> None:
        owed = owed_by(item)
        if hang := next((hang for hang in owed if hang.phase == phase), None):
            owed.remove(hang)
            self._failing = hang
            for name, text in hang.captured().items():
                item.add_report_section(phase, name, text)
            pytest.fail(hang.text.rstrip(), pytrace=False)

    @hook(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._fail_if_owed(item, "setup")

    @hook(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        self._fail_if_owed(item, "call")

    @hook(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        if self._failing:
            call.duration, self._failing = self._failing.seconds, None
        yield
