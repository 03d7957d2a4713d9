"""Takes two steps of the named kind for each line of its input, and then says so on descriptor 3."""

import concurrent.futures
import functools
import importlib
import itertools
import multiprocessing
import os
import subprocess
import sys
import time
import types
from pathlib import Path

log = open("log", "a", buffering=1)  # noqa: SIM115
children = []


def command(*argv):
    for child in children:
        child.kill()
        child.wait()
    children[:] = [subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)]


def create(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("result")
    os.utime(path, ns=(time.time_ns(),) * 2)  # the kernel's own stamp lags by a tick


begun, may_end = multiprocessing.Semaphore(0), multiprocessing.Semaphore(0)


def task(_):
    begun.release()
    may_end.acquire()


def stuck_task(tries):
    while True:
        tries += 1
        task(tries)


@functools.cache
def pool(kind):
    """Hands a pool all its work, and returns it once the first task has begun."""
    if kind == "threads":
        workers = concurrent.futures.ThreadPoolExecutor(1)
        workers.map(task, range(99))
    else:
        workers = multiprocessing.get_context("fork").Pool(1)
        workers.map_async(task if kind == "processes" else stuck_task, range(99), chunksize=99)
    begun.acquire()
    return workers


def next_task(kind):
    pool(kind)
    may_end.release()
    begun.acquire()


def add_module(n):
    sys.modules[f"module{n}"] = types.ModuleType("module")


STEPS = {
    "log": lambda n: log.write(f"step {n}\n"),
    "gauges": lambda n: log.write(f"cpu {n * 37 % 11}.{n}\n"),
    "one line": lambda n: log.write(f"10:00:{n:02} no answer\n"),
    "buffer": lambda n: print("step", n),
    "files": lambda n: create(Path("out", str(n))),
    "folders": lambda n: create(Path(str(n), "result")),
    "chatter": lambda n: print("the same words again", flush=True),
    "heartbeat": lambda n: create(Path("alive")),
    "commands": lambda n: command("cat", "-", str(n)),
    "thread pool": lambda n: next_task("threads"),
    "map": lambda n: next_task("processes"),
    "stuck map": lambda n: next_task("stuck"),
    "imports": add_module,
    "imported": add_module,
    "naps": lambda n: command("sleep", str(1000 + n)),
    "probes": lambda n: command("cat"),
}


def serve():
    count = itertools.count()
    for _ in sys.stdin:
        STEPS[sys.argv[1]](next(count))
        STEPS[sys.argv[1]](next(count))
        os.write(3, b".")


if sys.argv[1] == "imports":
    sys.meta_path.insert(0, types.SimpleNamespace(find_spec=lambda *_: serve()))
    importlib.import_module("a_large_package")
serve()
