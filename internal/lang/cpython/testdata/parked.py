"""Parks threads in calls of many kinds. Each first prints the stack that Python itself sees."""

import asyncio
import ctypes
import json
import os
import sys
import threading
import time

printing = threading.Lock()


def describe(frame, name):
    frames = []
    while frame:
        code = frame.f_code
        function = getattr(code, "co_qualname", code.co_name)
        frames.append(
            {"function": function, "file": code.co_filename, "line": frame.f_lineno}
        )
        frame = frame.f_back
    with printing:
        print(
            json.dumps(
                {"name": name, "tid": threading.get_native_id(), "frames": frames}
            ),
            flush=True,
        )


def park(name, read=os.read):
    return describe(sys._getframe(), name) or read(0, 1)


class Model:
    def __init__(self, last):
        if last:
            park("constructor")


def constructor():
    for i in range(100):  # often enough for the call to be specialized
        Model(i == 99)


def généré():
    yield 1
    yield 加载()


def 加载():
    return 𠀀()


def 𠀀():
    return park("generator")


def generator():
    list(généré())


async def step():
    await asyncio.sleep(0)
    park("coroutine")


def coroutine():
    asyncio.run(step())


def compare(_a, _b):
    return park("callback")


def callback():
    comparator = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(
        compare
    )
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, comparator)


def far():
    body = (
        "def far():\n"
        + "    x = [1,\n 2]\n" * 300
        + "\n" * 500
        + "    max(\n x,\n key=lambda _: park('far'))\n"
    )
    scope = {"park": park}
    exec(compile(body, "généré.py", "exec"), scope)  # noqa: S102
    scope["far"]()


def deep(depth=1500):
    return deep(depth - 1) if depth else park("deep")


def threads():
    sys.setrecursionlimit(2000)
    threading.stack_size(32 << 20)
    for target in constructor, generator, coroutine, callback, far, deep:
        threading.Thread(target=target, name=target.__name__, daemon=True).start()
    park("main")


def forked():
    def fork():
        if os.fork() == 0:
            park("child")
            os._exit(0)
        os.wait()

    threading.Thread(target=fork).start()


def holder():
    def waiter():
        describe(None, "waiter")
        started.set()
        while True:
            time.sleep(0.001)

    started = threading.Event()
    threading.Thread(target=waiter, daemon=True).start()
    started.wait()
    # A call through PyDLL keeps the GIL.
    park(
        "holder",
        lambda fd, size: ctypes.PyDLL(None).read(
            fd, ctypes.create_string_buffer(size), size
        ),
    )


globals()[sys.argv[1]]()
