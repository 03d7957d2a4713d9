"""Keeps a session's results in a file, for the pytest that takes its place after a hang in native code."""

from __future__ import annotations

import io
import json
import marshal
import tempfile
import warnings
from dataclasses import dataclass
from os import getpid  # bound now, as tests patch it
from time import time
from typing import IO, Any, Union, cast

import pytest


@dataclass
class LastWords:
    """What a watcher leaves when it ends a pytest process. internal/run/pytestwatch describes the fields."""

    test: str
    phase: str
    text: str
    seconds: float
    stdout: str
    stderr: str
    log: str

    @classmethod
    def parse(cls, text: bytes) -> LastWords:
        return cls(**json.loads(text))

    def fill(self, report: Any, earlier: pytest.TestReport | None) -> None:
        """Makes report that of the phase which hung. earlier is the report before it."""
        report.when, report.outcome, report.longrepr = self.phase, "failed", self.text.rstrip()
        report.duration = self.seconds
        if earlier and earlier.nodeid == report.nodeid and earlier.when != "teardown":
            report.location, report.keywords = earlier.location, earlier.keywords
            report.sections, report.user_properties = list(earlier.sections), earlier.user_properties
        report.sections += [(f"Captured {name} {self.phase}", text) for name, text in self.captured().items()]

    def captured(self) -> dict[str, str]:
        streams = {"stdout": self.stdout, "stderr": self.stderr, "log": self.log.strip()}
        return {name: text for name, text in streams.items() if text}


# A warning's test, category, text, file and line.
Warned = tuple[str, str, str, str, int]
Entry = Union[pytest.TestReport, Warned]


class Journal:
    """A series of marshalled records.

    The first is when the session began. After it a dict is a serialized report, a tuple a warning, and bytes last words.
    """

    def __init__(self, inherited: int | None) -> None:
        self._file: IO[bytes] | None = None
        self._owner = getpid()
        # What came before there was a file; None once the journal is closed.
        self._pending: list[tuple[pytest.Config, Entry]] | None = []
        # The records of the earlier processes of this session.
        self.earlier: list[dict[str, Any] | LastWords] = []
        self.warned: list[Warned] = []
        self.began = time()
        if inherited is not None:
            self._file = io.FileIO(inherited, "r+")
            self._file.seek(0)
            records = io.BytesIO(self._file.read())
            self.began = marshal.load(records)
            while records.tell() < records.getbuffer().nbytes:
                record = marshal.load(records)
                if isinstance(record, tuple):
                    self.warned.append(cast(Warned, record))
                else:
                    self.earlier.append(LastWords.parse(record) if isinstance(record, bytes) else record)
        # The latest hang, until a report has carried it.
        self.untold = [record for record in self.earlier[-1:] if isinstance(record, LastWords)]

    def open(self) -> int:
        """Starts to write, with what has come so far, and returns the file's descriptor."""
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            _write(self._file, self.began)
        pending, self._pending = self._pending or [], []
        for config, entry in pending:
            self.add(config, entry)
        return self._file.fileno()

    def add(self, config: pytest.Config, entry: Entry) -> None:
        """Raises OSError if the journal is no longer whole."""
        if self._pending is None or getpid() != self._owner:
            return
        if self._file is None:
            self._pending.append((config, entry))
        elif isinstance(entry, tuple):
            _write(self._file, entry)
        else:
            _write(self._file, config.hook.pytest_report_to_serializable(config=config, report=entry))

    def close(self) -> None:
        self._pending = None
        if self._file:
            self._file.close()


def warned(test: str, warning: warnings.WarningMessage) -> Warned:
    return test, warning.category.__name__, _plain(warning.message), warning.filename, warning.lineno


def _write(file: IO[bytes], value: object) -> None:
    record = marshal.dumps(_plain(value))
    if file.write(record) != len(record):
        raise OSError("the disk is full")


_SCALARS = {str, int, float, bool, bytes, type(None)}


def _plain(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Turns what marshal cannot hold into text. Tests and plugins may put any object on a report."""
    deepest = 20
    if type(value) in _SCALARS:
        return value
    may_enter, within = len(within) < deepest and id(value) not in within, (*within, id(value))
    if may_enter and isinstance(value, dict):
        return {_plain(key, within): _plain(item, within) for key, item in value.items()}
    if may_enter and isinstance(value, (list, tuple)):
        items = [_plain(item, within) for item in value]
        return items if isinstance(value, list) else tuple(items)
    try:
        return "".join(str(value))
    except Exception:  # noqa: BLE001
        return object.__repr__(value)
