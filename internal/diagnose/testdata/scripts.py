"""Hangs of Python programs. The argument names the function to run."""

import asyncio
import concurrent.futures
import ctypes
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time


def ready():
    os.write(2, b"ready\n")


def heartbeat():
    while True:
        time.sleep(0.005)


def in_thread(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread


def count_forever():
    ready()
    n = 0
    while True:
        n += 1


def joined_spinner():
    in_thread(heartbeat)
    in_thread(count_forever).join()


def take_from(jobs):
    ready()
    jobs.get()


def joined_consumer():
    in_thread(take_from, queue.Queue()).join()


def joined_consumer_with_ticker():
    consumer = in_thread(take_from, queue.Queue())
    in_thread(heartbeat)
    consumer.join()


def put_much(results):
    results.put(b"x" * (1 << 20))
    ready()


def join_before_draining():
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=put_much, args=(results,))
    child.start()
    child.join()


def take_both(first, second, meeting):
    with first:
        if meeting.wait():
            ready()
        with second:
            pass


def crossed_locks():
    a, b, meeting = threading.Lock(), threading.Lock(), threading.Barrier(2)
    threads = [in_thread(take_both, a, b, meeting), in_thread(take_both, b, a, meeting)]
    for thread in threads:
        thread.join()


def lock_then_need_gil(mutex, locked):
    ctypes.CDLL(None).pthread_mutex_lock(mutex)
    locked.set()
    heartbeat()


def gil_then_lock():
    mutex, locked = ctypes.create_string_buffer(64), threading.Event()
    in_thread(lock_then_need_gil, mutex, locked)
    locked.wait()
    ready()
    ctypes.PyDLL(None).pthread_mutex_lock(mutex)


def nap():
    ready()
    time.sleep(1000)


def chatter():
    ready()
    os.write(1, b"x" * (1 << 20))


def unread_pipe():
    subprocess.Popen([sys.executable, __file__, "chatter"], stdout=subprocess.PIPE).wait()


def polled_child():
    subprocess.run([sys.executable, __file__, "nap"], timeout=1000, check=False)


def piped_child():
    subprocess.run([sys.executable, __file__, "nap"], stdout=subprocess.PIPE, check=False)


def event_loop():
    async def wait():
        ready()
        await asyncio.Event().wait()

    asyncio.run(wait())


def pool_worker(_):
    count_forever()


def pool():
    with multiprocessing.get_context("fork").Pool(3) as workers:
        workers.map(pool_worker, [0])


def sleepy_worker(_):
    nap()


def sleepy_pool():
    with multiprocessing.get_context("fork").Pool(3) as workers:
        workers.map(sleepy_worker, [0])


def crashing_worker(_):
    ctypes.string_at(0)


def crashing_pool():
    with multiprocessing.get_context("fork").Pool(2) as workers:
        first = multiprocessing.active_children()
        result = workers.map_async(crashing_worker, [0])
        while len(set(multiprocessing.active_children()) - set(first)) < 1:
            result.wait(0.01)
        ready()
        result.get()


def await_signal(item):
    if item == 0:
        ready()
        threading.Event().wait()


def pool_with_idle_workers():
    with multiprocessing.get_context("fork").Pool(3) as workers:
        workers.map(await_signal, [0])


def lost_task():
    with multiprocessing.get_context("fork").Pool(2) as workers:
        first = set(multiprocessing.active_children())
        result = workers.map_async(os._exit, [0])
        while set(multiprocessing.active_children()) <= first:
            result.wait(0.01)
        ready()
        result.get()


def split(threads):
    ready()
    threads.submit(int).result()


def run_batch():
    with concurrent.futures.ThreadPoolExecutor(1) as threads:
        threads.submit(split, threads).result()


def starved_pool_in_child():
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as workers:
        workers.submit(run_batch).result()


def member(barrier, number):
    await_signal(number)
    barrier.wait()


def absent_process():
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(3)
    team = [context.Process(target=member, args=(barrier, number)) for number in (1, 0, 2)]
    for process in team:
        process.start()
    team[0].join()


def stuck_handler():
    from http import client, server

    class Handler(server.BaseHTTPRequestHandler):
        def do_GET(self):
            await_signal(0)

    service = server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    if os.fork() == 0:
        service.serve_forever(1000)
    connection = client.HTTPConnection(*service.server_address)
    connection.request("GET", "/")
    connection.getresponse()


def unread_request():
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        nap()
    theirs.close()
    ours.send(b"hello")
    ours.recv(1)


def parse(results):
    ready()
    results.put({}["id"])


def dead_thread():
    results = queue.Queue()
    in_thread(parse, results)
    results.get()


def ended_child():
    context = multiprocessing.get_context("fork")
    results, child = context.Queue(), context.Process(target=os._exit, args=(3,))
    child.start()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    ready()
    results.get()


def join_group():
    print(flush=True)
    threading.Event().wait()


def short_world():
    command = [sys.executable, __file__, "join_group"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, env={"WORLD_SIZE": "3", "RANK": rank}) for rank in "01"]
    for rank in ranks:
        rank.stdout.readline()
    ready()
    ranks[0].wait()


globals()[sys.argv[1]]()
