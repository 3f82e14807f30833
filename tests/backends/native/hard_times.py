"""Scenes that once ended the process. Each runs in a process of its own, and prints its outcome.

python -m tests.backends.native.hard_times NAME
"""

import os
import resource
import signal
import sys
import traceback

sys.modules['mmengine'] = None  # its import takes seconds

import torch  # noqa: E402

from swin_backbone import Swin  # noqa: E402
from swin_backbone.backends.native import library  # noqa: E402


def one_stage(backend='native', **options):
    return Swin(depths=[2], out_indices=[0], backend=backend, **options).eval()


def in_child(function):
    """Run `function` in a forked process, which must succeed. Returns what resources it used."""
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    _, status, usage = os.wait4(child, 0)
    assert status == 0, status
    return usage


class Interrupted(Exception):
    pass


@torch.no_grad()
def signals_in_a_forked_worker():
    model, image, real = one_stage(), torch.randn(1, 3, 384, 384), library.load()
    torch.set_num_threads(2)
    right, running, signals = model(image)[0].numpy(), [], []

    class Signalling:
        """The library, with signals for the thread that waits as each kernel begins."""

        swin_prefer_huge_pages = real.swin_prefer_huge_pages

        def swin_step(self, call):
            running.append(call)
            while signals:
                os.kill(os.getpid(), signals.pop())
            failed = real.swin_step(call)
            running.pop()
            return failed

    def interrupt(*_):
        raise Interrupted

    def worker():
        signal.alarm(120)
        signal.signal(signal.SIGUSR1, interrupt)
        library.load = Signalling
        for _ in range(5):
            signals.append(signal.SIGUSR1)
            try:
                model(image)
            except Interrupted:
                assert not running, 'a kernel outlived its call'
            else:
                raise AssertionError('the exception was lost')
            assert (model(image)[0].numpy() == right).all()

    in_child(worker)


@torch.no_grad()
def little_address_space():
    def limit_to(spare):
        with open('/proc/self/statm') as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + spare * 2**20, resource.RLIM_INFINITY))

    def outcome(image, spare):
        limit_to(spare)
        try:
            return model(image)[0].shape[1]
        except MemoryError:
            return 'MemoryError'
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)

    model, images = one_stage(), [torch.randn(1, 3, side, side) for side in (24, 64)]
    model(images[1])
    torch.set_num_threads(7)
    assert outcome(images[1], 8) == 'MemoryError'  # before its threads have been started
    model(images[1])
    threads = set(os.listdir('/proc/self/task'))
    for image in images:
        assert outcome(image, 8) in ('MemoryError', 96)
        assert outcome(image, 1024) == 96
    assert set(os.listdir('/proc/self/task')) == threads, 'threads were ended or started'


def large_windows():
    def peak(backend, window, threads, trains):
        def step():
            torch.set_num_threads(threads)
            model.backend = backend
            with torch.set_grad_enabled(trains):
                [out] = model(torch.ones(1, 3, 4 * window, 4 * window))
            if trains:
                out.sum().backward()

        return in_child(step).ru_maxrss // 1024

    for window, threads, trains in [(32, 64, False), (32, 64, True), (64, 16, False)]:
        model = one_stage(window_size=window, embed_dims=32, num_heads=[1])
        ours, right = (peak(name, window, threads, trains) for name in ('native', 'reference'))
        print(f'window {window}, {threads} threads: {ours} MiB, and the reference {right}')
        assert ours <= right


if __name__ == '__main__':
    globals()[sys.argv[1]]()
    print('survived')
