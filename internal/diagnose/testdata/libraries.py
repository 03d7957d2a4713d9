"""Hangs inside Python's pools, servers and event loops. The argument names the function to run."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import queue
import sys
import threading
from typing import Any

FORK = multiprocessing.get_context("fork")


def ready() -> None:
    os.write(2, b"ready\n")


def stall(item: int) -> None:
    if item == 2:
        ready()
        threading.Event().wait()


def one_task_of_a_pool() -> None:
    with concurrent.futures.ProcessPoolExecutor(3, mp_context=FORK) as pool:
        list(pool.map(stall, range(3)))


def lost_job() -> None:
    restarted = FORK.Semaphore(0)
    with FORK.Pool(1, restarted.release) as pool:
        job = pool.apply_async(os._exit, [0])
        restarted.acquire()
        restarted.acquire()
        ready()
        job.get()


def await_end(mine: Any) -> None:
    ready()
    mine.recv()


def inherited_end() -> None:
    ours, theirs = FORK.Pipe()
    child = FORK.Process(target=await_end, args=[theirs])
    child.start()
    ours.close()
    child.join()


def failed_producer() -> None:
    results: queue.Queue[int] = queue.Queue()
    producer = concurrent.futures.ThreadPoolExecutor().submit(int, "one")
    concurrent.futures.wait([producer])
    ready()
    results.get()


def log_beats(lines: "queue.Queue[str]") -> None:
    while True:
        lines.put("alive")
        threading.Event().wait(3600)


def write_lines(lines: "queue.Queue[str]") -> None:
    ready()
    while lines.get():
        pass


def logger_never_stopped() -> None:
    lines: queue.Queue[str] = queue.Queue()
    threading.Thread(target=log_beats, args=[lines], daemon=True).start()
    writer = threading.Thread(target=write_lines, args=[lines])
    writer.start()
    writer.join()


async def beat() -> None:
    while True:
        await asyncio.sleep(0.005)


async def consume(jobs: "asyncio.Queue[str]") -> None:
    int(await jobs.get())
    jobs.task_done()


async def await_jobs() -> None:
    jobs: asyncio.Queue[str] = asyncio.Queue()
    tasks = [asyncio.create_task(beat()), asyncio.create_task(consume(jobs))]
    jobs.put_nowait("one")
    await asyncio.wait(tasks[1:])
    ready()
    await jobs.join()


def failed_task() -> None:
    asyncio.run(await_jobs())


def framework_worker() -> None:
    """As in Dask, a worker's first thread runs an event loop with none of the user's code, and another runs the task."""
    os.register_at_fork(after_in_child=lambda: concurrent.futures.ThreadPoolExecutor().submit(stall, 2))
    idle = asyncio.sleep(3600)  # kept, or the parent would warn that it never awaited it
    worker = FORK.Process(target=asyncio.run, args=[idle])
    worker.start()
    worker.join()


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    ready()
    writer.write(await reader.readline())


async def ask() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    reader, _writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    await reader.readline()


def silent_streams() -> None:
    asyncio.run(ask())


globals()[sys.argv[1]]()
