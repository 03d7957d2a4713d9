"""Tests for the plugin to watch. The Go tests pick from them by name."""

import ctypes
import os
import pdb  # noqa: T100
import signal
import subprocess
import sys
import threading
import time
import unittest
from pathlib import Path

import pytest

DOORBELL = os.environ["DOORBELL"]
short = pytest.mark.hangwatch("1s")


def forever():
    threading.Event().wait()


def test_passes():
    pass


@short
def test_child():
    subprocess.run([DOORBELL], check=False)


@short
def test_child_of_c():
    os.system(DOORBELL)


@short
def test_orphan():
    subprocess.run(f"{DOORBELL} &", shell=True, capture_output=True, check=False)


@short
def test_python():
    forever()


@short
def test_swallows():
    with pytest.raises(pytest.fail.Exception):
        forever()


@short
def test_hangs_again():
    try:
        forever()
    finally:
        time.sleep(3600)


@short
def test_stubborn():
    while True:
        with pytest.raises(pytest.fail.Exception):
            forever()


@short
def test_leaves_thread():
    thread = threading.Thread(target=forever)
    thread.start()
    thread.join(3600)


class TestCase(unittest.TestCase):
    @short
    def test_unittest(self):
        with self.assertRaises(pytest.fail.Exception):
            forever()
        self.fail("something else")


@pytest.fixture
def stuck_setup():
    forever()


@pytest.fixture
def stuck_teardown():
    yield
    forever()


@short
def test_setup(stuck_setup):
    pass


@short
def test_teardown(stuck_teardown):
    raise ValueError


@pytest.fixture(scope="session")
def server():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process


@short
def test_with_server(server):
    subprocess.run([DOORBELL], check=False)


def test_server_lives(server):
    assert server.poll() is None


@pytest.fixture(scope="session")
def stuck_server():
    with subprocess.Popen([DOORBELL], stdout=subprocess.PIPE) as process:
        yield process


@short
def test_blames_server(stuck_server):
    stuck_server.stdout.read()


@short
def test_gil(server):
    ctypes.PyDLL(os.environ["DOORBELL_LIBRARY"]).await_doorbell()


@short
def test_breakpoint():
    breakpoint()  # noqa: T100


@short
def test_bare_pdb():
    pdb.Pdb().set_trace()


@short
def test_post_mortem():
    raise ValueError


def test_unmarked():
    forever()


@pytest.mark.timeout(1, func_only=True)
def test_their_marker():
    subprocess.run([DOORBELL], check=False)


@pytest.mark.hangwatch(0)
def test_exempt():
    time.sleep(0.2)


@pytest.mark.hangwatch(60)
def test_sees_no_watcher():
    with pytest.raises(ChildProcessError):
        os.wait()
    if (pid := os.fork()) == 0:
        os._exit(0)
    assert os.wait() == (pid, 0)


@pytest.mark.hangwatch(60)
def test_ctrl_c():
    os.killpg(0, signal.SIGINT)
    forever()


@pytest.mark.hangwatch(60)
def test_dies():
    os.kill(os.getpid(), signal.SIGKILL)


def test_inert():
    assert "HANGWATCH_PYTEST" not in os.environ


def test_installed():
    assert Path(sys.prefix) in Path(sys.modules["pytest_hangwatch"].__file__).parents


CLOSE_CALLS = [
    pytest.param(seconds, id=f"{name}-{milliseconds}", marks=pytest.mark.hangwatch(limit))
    for milliseconds in range(94, 106, 2)
    for name, seconds, limit in [("close", milliseconds / 1000, "100ms"), ("next", 0.02, 60)]
]


@pytest.mark.parametrize("seconds", CLOSE_CALLS)
def test_race(seconds):
    time.sleep(seconds)
