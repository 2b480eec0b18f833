"""Run independent tasks, here or on an executor, so that one failure loses no other."""

from collections.abc import Callable, Generator
from concurrent.futures import Executor, as_completed
from functools import partial
from typing import Any


def run_tasks(
    function: Callable, tasks: dict[Any, tuple], executor: Executor | None
) -> Generator[tuple[Any, Any]]:
    """Yield each task's key, with its result or its exception, as they finish."""
    futures = {}
    try:
        for key, arguments in tasks.items():
            call = function if executor is None else partial(executor.submit, function)
            # A pool that has broken refuses further tasks.
            outcome = _attempt(partial(call, *arguments))
            if executor is None or isinstance(outcome, Exception):
                yield key, outcome
            else:
                futures[outcome] = key
        for future in as_completed(futures):
            yield futures[future], _attempt(future.result)
    finally:
        for future in futures:
            future.cancel()


def _attempt(call: Callable) -> Any:
    try:
        return call()
    except Exception as error:
        return error
