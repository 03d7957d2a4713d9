"""Fails a hung test with the stacks of its threads and child processes. See docs/pytest.md."""

from __future__ import annotations

import pytest

from ._guard import Guard
from ._hooks import Wrapper, hook
from ._lost import LostWorkers
from ._plugin import Plugin
from ._resume import Resumption
from ._session import SessionLimit

_GUARD = pytest.StashKey[Guard]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hangwatch", "fail a hung test with its stacks")
    for name, metavar, text in [
        ("timeout", "LIMIT", "limit for each test with its fixtures, such as 90, 1.5m or 300ms; 0 for none"),
        ("session-timeout", "LIMIT", "limit for start-up with collection, and again for the exit; 0 for none"),
        ("grace", "TIME", "how long an interrupted interpreter has to come back before it is ended (default: 2s)"),
        ("reports", "DIR", "also save each report in this folder, as JSON and HTML"),
    ]:
        group.addoption(f"--hangwatch-{name}", metavar=metavar, help=text)
        parser.addini(f"hangwatch_{name.replace('-', '_')}", text, default=None)
    for name, text in [
        ("gpu-dump", "name the stuck or faulting CUDA kernel from the driver's core dump"),
        ("locals", "show the variables of your Python frames in a report"),
    ]:
        group.addoption(f"--hangwatch-{name}", action="store_true", default=None, help=text)
        parser.addini(f"hangwatch_{name.replace('-', '_')}", text, type="bool", default=False)
    text = "count code from under this folder as yours, even if it is installed"
    group.addoption("--hangwatch-mine", action="append", metavar="DIR", help=f"{text}; may be repeated")
    parser.addini("hangwatch_mine", text, type="paths")


@hook(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    """Comes before pytest captures the output, and before a conftest.py can hang or start CUDA."""
    early_config.stash[_GUARD] = Guard(early_config, early_config.known_args_namespace)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "hangwatch(timeout): this test's limit, such as 90 or '1.5m'; 0 for none.")
    guard = config.stash.get(_GUARD, None) or Guard(config, config.option)  # loaded by a conftest.py
    guard.configure()
    config.pluginmanager.register(Plugin(config, guard), "hangwatch-limits")
    config.pluginmanager.register(SessionLimit(config, guard), "hangwatch-session")
    config.pluginmanager.register(LostWorkers(config, guard), "hangwatch-workers")
    if guard.journal:
        config.pluginmanager.register(Resumption(config, guard, guard.journal), "hangwatch-resumption")
