"""Running kernels on several threads in a process that was forked, such as a data loader's.

The thread that forked believes that its OpenMP workers are still there, and would wait for them
for ever. A new thread starts workers of its own, so kernels are handed to one.

A signal handler may raise between any two lines of the thread that waits. `SimpleQueue` is written
in C and stays sound through that, where an executor's locks may not.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

has_forked = False


def run(kernel: Callable[[], None]) -> None:
    """Call `kernel` on the new thread, and raise what it raises.

    If a signal handler raises meanwhile, the kernel finishes first, as any other operator does.
    """
    jobs = _jobs()
    try:
        error = _hand_over(kernel, jobs)
    except BaseException:
        while True:  # jobs run in turn, so once an empty one is done, the kernel is too
            with suppress(BaseException):  # further signals; the first is raised
                _hand_over(lambda: None, jobs)
                break
        raise
    if error is not None:
        raise error


def _hand_over(job: Callable[[], None], jobs: SimpleQueue) -> BaseException | None:
    """Queue `job`, wait for it, and return what it raised."""
    reply: SimpleQueue = SimpleQueue()
    jobs.put((job, reply))
    return reply.get()


@cache
def _jobs() -> SimpleQueue:
    """The queue of a thread that is started at the first call."""
    jobs: SimpleQueue = SimpleQueue()
    threading.Thread(target=_serve, args=(jobs,), name='swin kernels', daemon=True).start()
    return jobs


def _serve(jobs: SimpleQueue) -> None:
    while True:
        job, reply = jobs.get()
        error = _outcome(job)
        del job  # and with it the tensors, before the caller goes on
        reply.put(error)


def _outcome(job: Callable[[], None]) -> BaseException | None:
    try:
        job()
    except BaseException as error:
        return error
    return None


def _forget_the_parents_threads() -> None:
    global has_forked
    has_forked = True
    _jobs.cache_clear()


if hasattr(os, 'register_at_fork'):
    os.register_at_fork(after_in_child=_forget_the_parents_threads)
