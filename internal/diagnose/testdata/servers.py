"""Clients that a server keeps waiting. The argument names the function to run."""

import multiprocessing
import multiprocessing.managers
import os
import socket
import socketserver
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


globals()[sys.argv[1]]()
