"""Puts the static hangwatch command in the plugin's wheel.

HANGWATCH_VERSION is the version, by default from `git describe`.
HANGWATCH_WHEEL_ARCH is amd64 or arm64, by default this machine's, or none for the plugin alone.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Command, setup
from setuptools.errors import ExecError, OptionError

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # before setuptools 70.1
    from wheel.bdist_wheel import bdist_wheel

ROOT = Path(__file__).resolve().parent.parent
IN_CHECKOUT = (ROOT / "cmd/hangwatch").is_dir()
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def described_version() -> str:
    if given := os.environ.get("HANGWATCH_VERSION"):
        return given
    if not ((ROOT / ".git").exists() and IN_CHECKOUT and shutil.which("git")):
        return ""
    command = ["git", "describe", "--tags", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout.strip()


def wheel_version(described: str) -> str:
    """Spells v1.2.0 as 1.2.0, v1.2.0-3-gabc as 1.2.0+3.gabc, and the bare commit abc as 0.1.0+abc."""
    tag = re.match(r"v?(\d+(\.\d+)+(-?(a|alpha|b|beta|rc)\.?\d+)?)", described)
    release, rest = (tag[1], described[tag.end() :]) if tag else ("0.1.0", described)
    local = ".".join(re.findall(r"[A-Za-z0-9]+", rest))
    return f"{release}+{local}" if local else release


def target() -> str | None:
    """Returns the GOARCH of the wheel's command, or None if it is to have none."""
    if asked := os.environ.get("HANGWATCH_WHEEL_ARCH"):
        if asked not in (*MACHINES, "none"):
            raise OptionError(f"HANGWATCH_WHEEL_ARCH is {asked!r}, not amd64, arm64 or none")
        return None if asked == "none" else asked
    native = next((arch for arch, machine in MACHINES.items() if machine == platform.machine()), None)
    if sys.platform == "linux" and native and IN_CHECKOUT and shutil.which("go"):
        return native
    print("hangwatch: building the plugin alone; the command needs Linux, Go and the whole checkout", file=sys.stderr)
    return None


VERSION, ARCH = described_version(), target()


class BuildCommand(Command):
    """Stands in for build_scripts, which copies only text."""

    def initialize_options(self) -> None:
        self.build_dir = self.force = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        output = Path(self.build_dir, "hangwatch").resolve()
        flags = ["-trimpath", "-buildvcs=false", f"-ldflags=-X 'main.version={VERSION or 'unknown'}'"]
        environ = {**os.environ, "CGO_ENABLED": "0", "GOOS": "linux", "GOARCH": str(ARCH), "GOWORK": "off"}
        build = subprocess.run(
            ["go", "build", *flags, "-o", output, "./cmd/hangwatch"], cwd=ROOT, env=environ, check=False
        )
        if build.returncode:
            raise ExecError("Go could not build the hangwatch command; HANGWATCH_WHEEL_ARCH=none leaves it out")


class MachineWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The command needs no C library, so one wheel serves glibc and musl."""
        systems = ("manylinux2014", "manylinux_2_17", "musllinux_1_1")
        return "py3", "none", ".".join(f"{system}_{MACHINES[str(ARCH)]}" for system in systems)


setup(
    version=wheel_version(VERSION),
    # Old and new setuptools agree on no way to spell this in pyproject.toml.
    license="MIT",
    scripts=["hangwatch"] if ARCH else [],
    cmdclass={"build_scripts": BuildCommand, "bdist_wheel": MachineWheel} if ARCH else {},
)
