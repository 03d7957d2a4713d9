"""Clients that a server keeps waiting. The argument names the function to run."""

import multiprocessing
import multiprocessing.managers
import os
import socket
import socketserver
import subprocess
import sys
import threading
from typing import Any

FORK = multiprocessing.get_context("fork")


def ready() -> None:
    os.write(2, b"ready\n")


def second_client() -> None:
    class Echo(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            for line in self.rfile:
                self.wfile.write(line)

    server = socketserver.TCPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, name="echo", daemon=True).start()
    clients = [socket.create_connection(server.socket.getsockname()) for _ in range(2)]
    for client in clients:
        client.sendall(b"hello\n")
    clients[0].recv(6)
    ready()
    clients[1].recv(6)


def managed_lock() -> None:
    manager = FORK.Manager()
    lock = manager.Lock()
    lock.acquire()
    ready()
    lock.acquire()


class Store:
    def load(self) -> None:
        ready()
        threading.Event().wait()


def managed_method() -> None:
    multiprocessing.managers.BaseManager.register("Store", Store)
    manager: Any = multiprocessing.managers.BaseManager(ctx=FORK)
    manager.start()
    manager.Store().load()


def accept_forever() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        print("serving", flush=True)
        ready()
        server.accept()


def await_banner(*through: str) -> None:
    server = subprocess.Popen([*through, sys.executable, __file__, "accept_forever"], stdout=subprocess.PIPE)
    assert server.stdout
    while b"listening" not in server.stdout.readline():
        pass


def await_banner_through_shell() -> None:
    await_banner("sh", "-c", '"$@"; :', "sh")


def run_server_to_its_end() -> None:
    subprocess.check_output([sys.executable, __file__, "accept_forever"])


globals()[sys.argv[1]]()
