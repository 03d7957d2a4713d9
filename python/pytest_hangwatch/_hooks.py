"""Types for pytest's hooks."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, TypeVar

import pytest

Wrapper = Generator[None, Any, None]
F = TypeVar("F", bound=Callable[..., object])


def hook(**options: Any) -> Callable[[F], F]:
    """Is pytest.hookimpl, which has no types before pluggy 1.3."""
    decorator: Callable[[F], F] = pytest.hookimpl(**options)
    return decorator
