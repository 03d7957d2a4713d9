"""Makes the clock and the log file of a pytest that was started again those of the whole session."""

from __future__ import annotations

import time

import pytest


def keep_log_file(config: pytest.Config) -> None:
    """Must come before pytest opens --log-file. Releases before 8.1 always empty it."""
    config.option.log_file_mode = "a"


def backdate(config: pytest.Config, began: float) -> None:
    """Moves the start that the summary and the JUnit file count from. pytest has no public way."""
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__module__ not in ("_pytest.terminal", "_pytest.junitxml"):
            continue
        for name in ("_sessionstarttime", "suite_start_time"):
            if name in vars(plugin):
                setattr(plugin, name, began)
        for name in ("_session_start", "suite_start"):  # since pytest 8.4
            if instant := vars(plugin).get(name):
                vars(instant).update(time=began, perf_count=time.perf_counter() - (time.time() - began))
