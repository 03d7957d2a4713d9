"""Keeps xdist's controller going when a watcher has ended one of its workers."""

from __future__ import annotations

from typing import Any

import pytest


def spare_a_restart(config: pytest.Config) -> None:
    """Keeps hangs from using up xdist's default allowance of crashes, which would end the session."""
    session: Any = config.pluginmanager.get_plugin("dsession")
    if config.getoption("maxworkerrestart", None) is None and getattr(session, "_max_worker_restart", None):
        session._max_worker_restart += 1


def retire_hung_test(config: pytest.Config, node: Any) -> None:
    """Under --dist loadscope, loadfile and loadgroup, reports the test as crashed and queues only the others again.

    Those schedulers would hand the test that hung to one new worker after another.
    """
    session: Any = config.pluginmanager.get_plugin("dsession")
    scheduler = session.sched
    scopes: dict[str, dict[str, bool]] = getattr(scheduler, "assigned_work", {}).get(node, {})
    unfinished = [(tests, test) for tests in scopes.values() for test, done in tests.items() if not done]
    if not unfinished:
        return
    tests, hung = unfinished[0]
    tests[hung] = True
    scheduler.workqueue.update({scope: tests for scope, tests in scopes.items() if not all(tests.values())})
    scopes.clear()
    _feed_late_workers(scheduler)
    session.handle_crashitem(hung, node)


def _feed_late_workers(scheduler: Any) -> None:
    if "_reschedule" in vars(scheduler):
        return
    original = scheduler._reschedule

    def reschedule(node: Any) -> None:
        # Another replacement may still be collecting.
        if node not in scheduler.registered_collections:
            return
        original(node)
        # A worker starts a test only when it knows the next one, or that there is none.
        if scheduler._pending_of(scheduler.assigned_work[node]) < 2:
            original(node)

    scheduler._reschedule = reschedule
