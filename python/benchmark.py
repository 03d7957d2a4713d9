#!/usr/bin/env python3
"""Measures what the plugin adds to a passing test. It needs the binary on PATH or in HANGWATCH_BIN."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TESTS, ROUNDS, BUDGET_MS = 3000, 5, 1.0


def seconds(folder: str, *flags: str) -> float:
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).resolve().parent),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *flags],
        cwd=folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - start


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        source = f"import pytest\n@pytest.mark.parametrize('n', range({TESTS}))\ndef test_nothing(n): pass\n"
        Path(folder, "test_nothing.py").write_text(source)
        rounds = [
            (seconds(folder), seconds(folder, "-p", "pytest_hangwatch", "--hangwatch-timeout=60"))
            for _ in range(ROUNDS)
        ]
    bare, watched = (min(times) / TESTS * 1000 for times in zip(*rounds))
    print(
        f"a passing test: {bare:.3f} ms bare, {watched:.3f} ms watched, {watched - bare:.3f} ms added (budget {BUDGET_MS:g} ms)"
    )
    return int(watched - bare >= BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
