"""Hooks and a transform that real training processes load, to report on and disturb them."""

import os
import signal
from pathlib import Path

import torch
from mmengine.dist import get_rank
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook


def using(*hooks):
    """Lines for a config."""
    listed = [dict(options, type=f'tests.toolkit.runs.probes.{name}') for name, options in hooks]
    return f'\ncustom_hooks = {listed}\n'


class Record(Hook):
    """Leaves each rank's first and last weights, and the images of each step."""

    def before_train(self, runner):
        self.first = {key: value.clone() for key, value in self.state(runner).items()}
        self.images = {}

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.images[runner.iter] = [Path(s.img_path).name for s in data_batch['data_samples']]

    def after_train(self, runner):
        record = dict(first=self.first, last=self.state(runner), images=self.images)
        torch.save(record, Path(runner.work_dir, f'rank{get_rank()}.record'))

    def state(self, runner):
        return getattr(runner.model, 'module', runner.model).state_dict()


class Die(Hook):
    """Kills one rank outright, on the job's first attempt."""

    def __init__(self, rank, step):
        self.when = (rank, step)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if (get_rank(), runner.iter) == self.when and os.environ[
            'TORCHELASTIC_RESTART_COUNT'
        ] == '0':
            os.kill(os.getpid(), signal.SIGKILL)


class SpoilWrite(Hook):
    """From `step` on, a checkpoint's writer is killed half way, or the disk is full."""

    def __init__(self, step, how):
        self.step, self.how = step, how

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        import resource

        def half(backend, content, path):
            Path(path).write_bytes(content[: len(content) // 2])
            os.kill(os.getpid(), signal.SIGKILL)

        if runner.iter == self.step and self.how == 'kill':
            LocalBackend.put = half
        elif runner.iter == self.step:
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))


class NoteLoading:
    """A pipeline step that notes every sample that any worker loads."""

    def __init__(self, file):
        self.file = file

    def __call__(self, sample):
        with open(self.file, 'a') as file:
            print(Path(sample['img_path']).name, file=file)
        return sample
