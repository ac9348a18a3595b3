"""Keeping BLAS to one thread, so that dask alone decides how many cores a job takes.

Some libraries have a limit for each thread, and others one for the whole process. threadpoolctl
lets only the thread that set a process's limit lift it again. Tasks end in any order, so a separate
thread holds that limit from the first task's start to the last task's end.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_process_limit = ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, in a `with` block or as a function's decorator."""
    global _users
    with _lock:
        if not _users:
            _process_limit.enter_context(_limit_on_another_thread())
        _users += 1
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _process_limit.close()


@contextmanager
def _limit_on_another_thread() -> Iterator[None]:
    with ThreadPoolExecutor(1, "sogstream-blas") as holder:
        limit = ExitStack()
        holder.submit(lambda: limit.enter_context(_blas().limit(limits=1))).result()
        try:
            yield
        finally:
            holder.submit(limit.close).result()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
