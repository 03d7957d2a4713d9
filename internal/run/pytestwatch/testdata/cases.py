"""Tests for the plugin to watch. The Go tests pick from them by name.

Each session would spend longer on this file's asserts than on its tests, so: PYTEST_DONT_REWRITE
"""

import ctypes
import fcntl
import gzip
import logging
import os
import pdb  # noqa: T100
import signal
import subprocess
import sys
import threading
import time
import unittest
import warnings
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


def hold_gil():
    ctypes.PyDLL(os.environ["DOORBELL_LIBRARY"]).await_doorbell()


def test_fails(record_property):
    record_property("odd", object())
    print("said before failing")
    warnings.warn("an earlier warning", stacklevel=1)
    raise ValueError("an earlier failure")


def test_logs():
    logging.getLogger("cases").warning("said before any hang")


def test_skipped():
    pytest.skip("no GPU")


@short
def test_makes_a_mess(server, tmp_path):
    Path("pid").write_text(str(os.getpid()))
    lock = os.open("pid", os.O_RDONLY)
    os.set_inheritable(lock, True)
    fcntl.flock(lock, fcntl.LOCK_EX)
    os.chdir(tmp_path)
    os.environ["MESS"] = "1"
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    signal.alarm(1000)
    print("said on stdout")
    print("said on stderr", file=sys.stderr)
    logging.getLogger("cases").warning("said in the log")
    hold_gil()


def test_finds_no_mess():
    with open("pid") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert file.read() == str(os.getpid())
    assert "MESS" not in os.environ
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    assert signal.alarm(0) == 0
    with pytest.raises(ChildProcessError):
        os.wait()


@pytest.fixture
def native_teardown():
    yield
    hold_gil()


@short
def test_native_teardown(native_teardown):
    pass


@short
def test_subtests(subtests):
    for case in range(5):
        with subtests.test(case=case):
            forever()


class SubTestCase(unittest.TestCase):
    @short
    def test_unittest_subtests(self):
        for case in range(5):
            with self.subTest(case=case):
                forever()


@pytest.mark.timeout(1)
@pytest.mark.flaky(reruns=1, only_rerun="Timeout")
def test_hangs_once():
    if not Path("tried").exists():
        Path("tried").touch()
        forever()


@pytest.mark.timeout(1)
@pytest.mark.flaky(reruns=2, only_rerun="Timeout")
def test_native_once():
    if not Path("tried_native").exists():
        Path("tried_native").touch()
        hold_gil()


@short
@pytest.mark.flaky(reruns=1)
def test_native_always():
    print("said each time")
    hold_gil()


@short
@pytest.mark.flaky(reruns=1, only_rerun="ValueError")
def test_native_not_rerun():
    hold_gil()


@short
@pytest.mark.parametrize("text", ["x" * 2000 + "first", "x" * 2000 + "second"])
def test_long_id(text):
    if text.endswith("second"):
        hold_gil()


@short
def test_knows_secrets():
    shard, login = "shard-" + str(7), os.environ["API_TOKEN"]
    masked = "masked-" + str(12345678)
    print("::add-mask::" + masked)
    subprocess.run([DOORBELL, shard, login, masked], check=False)


@short
def test_prints_a_gpu_fault():
    fault = "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f00. Reason: Page not present."
    print(fault, file=sys.stderr)
    forever()


def play_back(dump):
    path = os.environ["CUDA_COREDUMP_FILE"].replace("%p", str(os.getpid()))
    with gzip.open(os.environ[dump]) as recorded, open(path, "wb") as file:
        file.write(recorded.read())


def test_swallowed_gpu_fault():
    play_back("FAULT_DUMP")


@short
def test_stuck_kernel():
    """Does the driver's part: it answers a request on its pipe with a dump."""
    pipe = os.environ["CUDA_COREDUMP_PIPE"].replace("%p", str(os.getpid()))
    os.mkfifo(pipe)
    os.read(os.open(pipe, os.O_RDWR), 1)
    play_back("HANG_DUMP")
    forever()


def hurry():
    """Leaves a second of the session's limit. A short limit could pass while a slow machine is still starting."""
    timer = sys.modules["pytest_hangwatch"].Guard._outermost.timer
    timer.stop()
    timer._left = 10**9
    timer.start()


def pytest_sessionfinish():
    threading.Thread(target=forever).start()
    hurry()


@short
def test_patches_getpid(monkeypatch, record_property):
    monkeypatch.setattr(os, "getpid", lambda: 123)
    knot = {}
    knot.update(dict.fromkeys("abcd", knot))
    record_property("knot", knot)
    pytest.fail("with another pid")


@pytest.mark.hangwatch("1h")
def test_closes_descriptors():
    for fd in map(int, os.listdir("/proc/self/fd")):
        if os.path.realpath(f"/proc/self/fd/{fd}").rpartition("/")[2].startswith("socket:"):
            os.close(fd)
