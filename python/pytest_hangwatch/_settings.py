"""Limits and other settings, from the command line, the ini file and markers. Times are in nanoseconds."""

from __future__ import annotations

import os
import re
import shutil
import sys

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


def _setting(config: pytest.Config, name: str) -> tuple[object, str]:
    """Returns the value, or None, and where it was given."""
    if (value := config.getoption(f"hangwatch_{name}")) is not None:
        return value, f"--hangwatch-{name}"
    try:
        return config.getini(f"hangwatch_{name}") or None, f"hangwatch_{name}"
    except TypeError as error:  # a bare number in pytest's native TOML table
        raise pytest.UsageError(str(error)) from None


def time_setting(config: pytest.Config, name: str) -> int | None:
    value, source = _setting(config, name)
    return None if value is None else duration(value, source)


def reports_folder(config: pytest.Config) -> str:
    value, source = _setting(config, "reports")
    if value is None:
        return ""
    folder = (config.invocation_params.dir if source.startswith("--") else config.rootpath) / str(value)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise pytest.UsageError(f"{source}: {error}") from None
    if not os.access(folder, os.W_OK):
        raise pytest.UsageError(f"{source}: {folder} cannot be written")
    return str(folder)


def marked_limit(item: pytest.Item) -> int | None:
    marker = item.get_closest_marker("hangwatch")
    if marker is None:
        return None
    source, values = f"the hangwatch marker of {item.nodeid}", [*marker.args, *marker.kwargs.values()]
    if len(values) != 1 or set(marker.kwargs) - {"timeout"}:
        raise pytest.UsageError(f"{source} takes one argument, the limit")
    return duration(values[0], source)


def find_binary() -> str | None:
    found = shutil.which(os.environ.get("HANGWATCH_BIN") or "hangwatch") if sys.platform == "linux" else None
    return found and os.path.abspath(found)


def no_binary() -> pytest.UsageError:
    if sys.platform != "linux":
        cause = "hangwatch needs Linux: pass --hangwatch-timeout=0"
    elif named := os.environ.get("HANGWATCH_BIN"):
        cause = f"HANGWATCH_BIN names {named}, which is not an executable file"
    else:
        cause = "the hangwatch binary is not on PATH: install it, or name it in HANGWATCH_BIN"
    return pytest.UsageError(f"a hangwatch limit is set, but {cause}")
