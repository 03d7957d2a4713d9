"""Fails a hung test with the stacks of its threads and child processes. See docs/pytest.md."""

from __future__ import annotations

import pytest

from ._plugin import Plugin


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("hangwatch", "fail a hung test with its stacks")
    for name, metavar, text in [
        ("timeout", "LIMIT", "limit for each test with its fixtures, such as 90, 1.5m or 300ms; 0 for none"),
        ("grace", "TIME", "how long an interrupted interpreter has to come back before it is ended (default: 2s)"),
        ("reports", "DIR", "also save each report in this folder, as JSON and HTML"),
    ]:
        group.addoption(f"--hangwatch-{name}", metavar=metavar, help=text)
        parser.addini(f"hangwatch_{name}", text, default=None)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "hangwatch(timeout): this test's limit, such as 90 or '1.5m'; 0 for none.")
    config.pluginmanager.register(Plugin(config), "hangwatch-limits")
