"""Parks threads and tasks in every kind of wait. Each is named for its part in waits_test.go."""

import asyncio
import concurrent.futures
import contextlib
import multiprocessing.pool
import os
import queue
import subprocess
import sys
import threading
import types


def stall():
    os.read(0, 1)


def start(target, *args, name=None, daemon=True):
    name = name or target.__name__
    thread = threading.Thread(target=target, args=args, name=name, daemon=daemon)
    thread.start()
    return thread


def after(holder, waiter, *args):
    """Starts waiter once holder has called its last argument."""
    ready = threading.Semaphore(0)
    start(holder, *args, ready.release)
    ready.acquire()
    start(waiter, *args)


table_lock = threading.Lock()


class Client:
    __slots__ = ("lock",)

    def __init__(self):
        self.lock = threading.Lock()

    def send(self, again):
        with self.lock:
            self.send(again)


class Guard:
    def __init__(self, lock):
        self.inner = lock

    def __enter__(self):
        self.inner.acquire()

    def __exit__(self, *_):
        self.inner.release()


@contextlib.contextmanager
def guarded(lock):
    with lock:
        yield


def locks():
    def with_holder(ready):
        with table_lock:
            try:
                for _ in range(2):
                    ready(), stall()
            finally:
                pass

    def with_waiter():
        with table_lock:
            pass

    def past_holder():
        with table_lock:
            pass
        stall()

    def acquirer(plain, ready):
        plain.acquire()
        ready(), stall()
        plain.release()

    def acquire_waiter(plain):
        plain.acquire()
        plain.release()

    def wrapper(first, second, third, ready):
        with Guard(first), guarded(second), contextlib.ExitStack() as stack:
            stack.enter_context(third)
            ready(), stall()

    def wrapped_waiters(first, second, third):
        start(lambda: first.acquire(), name="guard_waiter")
        start(lambda: second.acquire(), name="generator_waiter")
        start(lambda: third.acquire(), name="stack_waiter")

    def owner(reentrant, ready):
        reentrant.acquire()
        ready(), stall()

    def rlock_waiter(reentrant):
        reentrant.acquire()

    def permit_holder(permits, ready):
        with permits:
            ready(), stall()

    def permit_waiter(permits):
        permits.acquire()

    def leak_waiter(leaked):
        with leaked:
            pass

    def sleeper(changed, ready):
        with changed:
            ready()
            changed.wait()

    def notifier(changed):
        with changed:
            start(latecomer, changed)
            stall()
            changed.notify()

    def latecomer(changed):
        with changed:
            pass

    def importer(ready):
        sys.meta_path.insert(0, types.SimpleNamespace(find_spec=find_spec))
        find_spec.ready = ready
        __import__("slow_module")

    def find_spec(name, *_):
        loader = types.SimpleNamespace(
            create_module=lambda _: None,
            exec_module=lambda _: (find_spec.ready(), stall()),
        )
        return type(os.__spec__)(name, loader) if name == "slow_module" else None

    def import_waiter():
        __import__("slow_module")

    start(Client().send, True, name="relocker")
    after(with_holder, with_waiter)
    start(past_holder, name="second_waiter")
    after(acquirer, acquire_waiter, threading.Lock())
    after(wrapper, wrapped_waiters, *(threading.Lock() for _ in range(3)))
    after(owner, rlock_waiter, threading.RLock())
    after(permit_holder, permit_waiter, threading.Semaphore(1))
    after(sleeper, notifier, threading.Condition(threading.Lock()))
    after(importer, import_waiter)
    leaked = threading.Lock()
    leaked.acquire()
    start(leak_waiter, leaked)


class Stage:
    def __init__(self):
        self.inbox, self.outbox = queue.Queue(), queue.Queue(1)
        self.done, self.simple = threading.Event(), queue.SimpleQueue()
        self.pending = {"request": (1, concurrent.futures.Future())}
        self.meeting = threading.Barrier(3)

    def finish(self):
        self.done.set()

    def producer(self):
        stall()
        self.inbox.put(1)
        self.simple.put(1)
        self.finish()
        self.meeting.wait()

    def consumer(self):
        while True:
            stall()
            self.outbox.get()
            self.outbox.task_done()

    def past_producer(self):
        if self.done.is_set():
            self.inbox.put(1)
        stall()

    def heartbeat(self):
        while not self.done.is_set():
            stall()
            print(self.inbox.qsize(), len(self.pending))

    def dispatcher(self):
        while True:
            stall()
            _, reply = self.pending.pop("request")
            reply.set_result(None)


def signals():
    stage = Stage()
    stage.outbox.put(0)
    for role in "consumer", "past_producer", "heartbeat", "dispatcher":
        start(getattr(stage, role))
    producer = start(stage.producer)
    reply = stage.pending["request"][1]
    start(lambda: stage.inbox.get(), name="getter")
    start(lambda: stage.simple.get(), name="simple_getter")
    start(lambda: stage.outbox.put(1), name="putter")
    start(lambda: stage.outbox.join(), name="queue_joiner")
    start(lambda: stage.done.wait(3600), name="event_waiter")
    start(lambda: stage.meeting.wait(), name="barrier_waiter")
    start(lambda: reply.result(), name="caller")
    start(lambda: producer.join(), name="joiner")
    child = subprocess.Popen(["cat"], stdout=subprocess.DEVNULL)
    start(lambda: child.wait(3600), name="parent")
    start(stall, name="lingerer", daemon=False)


def pools():
    busy = concurrent.futures.ThreadPoolExecutor(1, "busy")
    running, queued = busy.submit(stall), busy.submit(stall)
    idle = concurrent.futures.ThreadPoolExecutor(1, "idle")
    finished = idle.submit(int)
    finished.result()
    classic = multiprocessing.pool.ThreadPool(1)
    classic._pool[0].name = "classic"
    job = classic.apply_async(stall)
    start(lambda: running.result(), name="result_waiter")
    start(lambda: queued.result(), name="queued_waiter")
    start(concurrent.futures.wait, [running, finished], name="all_waiter")
    start(lambda: job.get(), name="job_waiter")
    stall()


async def tasks():
    def spawn(coroutine, name=None):
        return asyncio.create_task(coroutine, name=name or coroutine.__name__)

    async def lock_holder():
        async with lock:
            await inner()

    async def inner():
        async for _ in items():
            pass
        wake.set()

    async def items():
        yield await inbox.get()

    async def lock_waiter():
        async with lock:
            pass

    async def feeder():
        await asyncio.sleep(3600)
        inbox.put_nowait(1)

    async def event_waiter():
        await wake.wait()

    async def offloader():
        await loop.run_in_executor(pool, stall)

    async def forgotten():
        reply = loop.create_future()
        await reply

    async def bridged():
        await asyncio.sleep(3600)

    async def reentrant():
        asyncio.current_task().set_name("reentrant")
        spawn(bridged(), "starved")
        await asyncio.sleep(0)
        asyncio.run_coroutine_threadsafe(bridged(), asyncio.get_running_loop()).result()

    loop = asyncio.get_running_loop()
    lock, inbox, wake = asyncio.Lock(), asyncio.Queue(), asyncio.Event()
    pool = concurrent.futures.ThreadPoolExecutor(1, "offload")
    asyncio.current_task().set_name("root")
    started = [spawn(c()) for c in (lock_holder, lock_waiter, feeder, event_waiter)]
    started += [spawn(offloader()), spawn(forgotten())]
    start(asyncio.run, reentrant(), name="blocked_loop")
    await asyncio.gather(started[1], started[4])


def variables(path, count=-3, *, ratio=2.0):
    token, big, raw = "x" * 200, 1 << 40, b"it's\n"
    options, rows = {"deep": [1, 2], "on": True}, [None, (), "é", 4, 5, 6]
    client = Client()
    return stall(), path, count, ratio, token, big, raw, options, rows, lambda: client


print("{}", flush=True)
if sys.argv[1] == "threads":
    locks()
    signals()
elif sys.argv[1] == "pools":
    pools()
elif sys.argv[1] == "tasks":
    asyncio.run(tasks())
else:
    variables("cache/build.lock")
