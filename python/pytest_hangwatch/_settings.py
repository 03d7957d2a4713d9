"""Limits and other settings, from the command line, the ini file and markers. Times are in nanoseconds."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

SECOND = 10**9
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+\.?\d*|\.\d+)(ms|s|m|h|d)"
_CENTURY = 100 * 365 * 86400


def duration(value: object, source: str) -> int:
    """Reads a number of seconds, or a time as the hangwatch command spells it."""
    text = str(value).strip()
    try:
        if re.fullmatch(f"({_PART})+", text):
            seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))
        else:
            seconds = float(text)
    except ValueError:
        seconds = -1
    if not seconds >= 0:
        raise pytest.UsageError(f"{source}: {value!r} is not a duration such as 90, 1.5m or 300ms")
    return round(min(seconds, _CENTURY) * SECOND)


class Settings:
    """A limit is None when it was not given, and 0 when it was turned off."""

    def __init__(self, config: pytest.Config, options: argparse.Namespace) -> None:
        self._config, self._options = config, options
        self.limit = self._time("timeout")
        self.session_limit = 0 if under_debugger() else self._time("session_timeout") or 0
        self.grace = self._time("grace") or 2 * SECOND
        self.reports = self._reports_folder()
        self.gpu_dump = bool(self._given("gpu_dump")[0])
        self.locals = bool(self._given("locals")[0])
        mine = getattr(options, "hangwatch_mine", None) or config.getini("hangwatch_mine")
        self.mine = [os.path.normpath(config.invocation_params.dir / folder) for folder in mine]
        self.captures_descriptors = getattr(options, "capture", None) == "fd"

    def _given(self, name: str) -> tuple[object, str]:
        """Returns the value, or None, and where it was given."""
        if (value := getattr(self._options, f"hangwatch_{name}", None)) is not None:
            return value, f"--hangwatch-{name.replace('_', '-')}"
        try:
            return self._config.getini(f"hangwatch_{name}") or None, f"hangwatch_{name}"
        except (TypeError, ValueError) as error:  # a bare number in pytest's native TOML table, or no truth value
            raise pytest.UsageError(f"hangwatch_{name}: {error}") from None

    def _time(self, name: str) -> int | None:
        value, source = self._given(name)
        return None if value is None else duration(value, source)

    def _reports_folder(self) -> str:
        value, source = self._given("reports")
        if value is None:
            return ""
        folder = (self._config.invocation_params.dir if source.startswith("--") else self._config.rootpath) / str(value)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise pytest.UsageError(f"{source}: {error}") from None
        if not os.access(folder, os.W_OK):
            raise pytest.UsageError(f"{source}: {folder} cannot be written")
        return str(folder)


def under_debugger() -> bool:
    """Is true under the debugger of an IDE, whose stops the plugin is not told of."""
    return "pydevd" in sys.modules


def marked_limit(item: pytest.Item) -> int | None:
    marker = item.get_closest_marker("hangwatch")
    if marker is None:
        return None
    source, values = f"the hangwatch marker of {item.nodeid}", [*marker.args, *marker.kwargs.values()]
    if len(values) != 1 or set(marker.kwargs) - {"timeout"}:
        raise pytest.UsageError(f"{source} takes one argument, the limit")
    return duration(values[0], source)


def find_binary() -> str | None:
    if sys.platform != "linux":
        return None
    found = shutil.which(os.environ.get("HANGWATCH_BIN") or _installed_binary() or "hangwatch")
    return found and os.path.abspath(found)


def _installed_binary() -> str | None:
    """Returns the binary that came in this plugin's wheel. Its folder need not be on PATH."""
    packages = Path(__file__).parent.parent
    for record in packages.glob("pytest_hangwatch-*.dist-info/RECORD"):
        for line in record.read_text(encoding="utf-8").splitlines():
            if (file := packages / line.partition(",")[0]).name == "hangwatch" and file.is_file():
                return str(file)
        if (file := packages / "bin/hangwatch").is_file():  # pip install --target, whose record is wrong
            return str(file)
    return None


def no_binary() -> pytest.UsageError:
    if sys.platform != "linux":
        cause = "hangwatch needs Linux: pass --hangwatch-timeout=0"
    elif named := os.environ.get("HANGWATCH_BIN"):
        cause = f"HANGWATCH_BIN names {named}, which is not an executable file"
    else:
        cause = (
            "the hangwatch binary is not on PATH: install a release's wheel, which has it, or name it in HANGWATCH_BIN"
        )
    return pytest.UsageError(f"a hangwatch limit is set, but {cause}")
