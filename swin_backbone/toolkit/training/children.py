"""Making the child processes of a training run obey only their parent's signal to end.

A terminal and Slurm signal every process, and a child's death would end the step with an error.
But Python ends its children with SIGTERM and waits for them, so they cannot just ignore it.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from functools import partial

from torch.utils.data import DataLoader

KEYBOARD_SIGNALS = [signal.SIGINT]
if sys.platform == 'win32':  # where Ctrl-Break is also how one program asks another to stop
    KEYBOARD_SIGNALS.append(signal.SIGBREAK)

_shields_forks = False
_signal_masks_before_fork: list[Iterable[int]] = []


def shield_workers(loader: DataLoader) -> None:
    """Shield the loader's workers, which may be spawned, or start before training does."""
    loader.worker_init_fn = partial(_start_worker, loader.worker_init_fn)


def shield_forks(is_on: bool) -> None:
    """Shield whatever is forked from now on, such as a metric's pool. It inherits our handlers."""
    global _shields_forks
    _shields_forks = is_on


def _start_worker(start: Callable[[int], None] | None, index: int) -> None:
    _shield_this_process()
    if start:
        start(index)


def _shield_this_process() -> None:
    for number in KEYBOARD_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, 'sigwaitinfo'):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_end_at_parents_signal, daemon=True).start()


def _end_at_parents_signal() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


def _before_fork() -> None:
    if _shields_forks:  # or a signal that comes before the child has started would be lost
        _signal_masks_before_fork.append(signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM}))


def _after_fork(in_child: bool) -> None:
    if _signal_masks_before_fork:
        mask = _signal_masks_before_fork.pop()
        if in_child:
            _shield_this_process()
        else:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if hasattr(signal, 'sigwaitinfo'):  # not macOS or Windows, where Python spawns its children
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(_after_fork, False),
        after_in_child=partial(_after_fork, True),
    )
