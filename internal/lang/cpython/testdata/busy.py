"""Calls functions without end. Each has one line from which it is called; the test has their numbers."""

import os


def leaf():
    return 1


def left():
    return leaf()


def numbers():
    yield 1
    yield 2


def right():
    return sum(numbers())


def loop():
    os.write(1, b"{}\n")
    while True:
        left()
        right()


loop()
