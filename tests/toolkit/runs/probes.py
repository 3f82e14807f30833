"""Hooks and a transform that real training processes load, to report on and disturb them."""

import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch
from mmengine.dist import get_rank
from mmengine.evaluator import BaseMetric
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook

from swin_backbone.cli import main


def using(*hooks):
    """Lines for a config."""
    listed = [dict(options, type=f'tests.toolkit.runs.probes.{name}') for name, options in hooks]
    return f'\ncustom_hooks = {listed}\n'


class Record(Hook):
    """Leaves each rank's first and last weights, and the images and the rate of each step."""

    def before_train(self, runner):
        self.first = {key: value.clone() for key, value in self.state(runner).items()}
        self.images, self.rates = {}, {}

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.images[runner.iter] = [Path(s.img_path).name for s in data_batch['data_samples']]
        self.rates[runner.iter] = runner.optim_wrapper.get_lr()['lr'][0]

    def after_train(self, runner):
        record = dict(
            first=self.first, last=self.state(runner), images=self.images, rates=self.rates
        )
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


class Spoil(Hook):
    """Puts a NaN in a batch norm's statistics, as an overflow in fp16 does."""

    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == self.step:
            runner.model.decode_head.convs[0].bn.running_var[0] = torch.nan


class NanLoss(Hook):
    """Makes the logits NaN at these steps."""

    def __init__(self, steps):
        self.steps = steps

    def before_train(self, runner):
        runner.model.decode_head.conv_seg.register_forward_hook(
            lambda layer, inputs, out: out * torch.nan if runner.iter in self.steps else out
        )


class Types(Hook):
    """Notes the type in which the classifier computes, in training, validation and test."""

    seen = {}

    def before_run(self, runner):
        def note(layer, inputs, out):
            self.seen['train' if layer.training else self.phase] = out.dtype

        getattr(runner.model, 'module', runner.model).decode_head.conv_seg.register_forward_hook(
            note
        )

    def before_val(self, runner):
        self.phase = 'val'

    def before_test(self, runner):
        self.phase = 'test'


class Signal(Hook):
    """Signals a rank during a step or a validation, and its workers too, as Slurm would."""

    def __init__(self, step, name='SIGTERM', rank=0, in_validation=False):
        self.when, self.number = (rank, step, in_validation), getattr(signal, name)

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.send((get_rank(), runner.iter, False))

    def before_val_iter(self, runner, batch_idx, data_batch=None):
        self.send((get_rank(), runner.iter, True))

    def send(self, now):
        if now == self.when:
            for process in [*multiprocessing.active_children(), multiprocessing.current_process()]:
                os.kill(process.pid, self.number)


class Fork(Hook):
    """Forks a process at each step and ends it at once, and notes whether each has ended."""

    ended = ()

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        child = multiprocessing.get_context('fork').Process(target=time.sleep, args=(600,))
        child.start()
        child.terminate()
        child.join(20)
        self.ended += (not child.is_alive(),)
        child.kill()
        Path('ended').write_text(str(list(self.ended)))


class Intrude(Hook):
    """Starts a second run in the directory of a live one, and notes its refusal."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter == 1:
            try:
                main(['train', runner.work_dir, '--resume'])
            except SystemExit as refusal:
                Path('refusal').write_text(refusal.code)


class Scripted(BaseMetric):
    """Gives the scores of a list, in turn."""

    default_prefix = 'made'

    def __init__(self, **scores):
        super().__init__()
        self.scores = {name: iter(values) for name, values in scores.items()}

    def process(self, data_batch, data_samples):
        self.results.append(0)

    def compute_metrics(self, results):
        return {name: next(values) for name, values in self.scores.items()}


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
            resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))


class NoteLoading:
    """A pipeline step that notes every sample that any worker loads."""

    def __init__(self, file):
        self.file = file

    def __call__(self, sample):
        with open(self.file, 'a') as file:
            print(Path(sample['img_path']).name, file=file)
        return sample


class Noise:
    """A transform that adds a number from each global generator, and its count of calls."""

    def __init__(self):
        self.calls = 0

    def __call__(self, sample):
        self.calls += 1
        draws = random.random() + np.random.rand() + torch.rand(()).item()
        return dict(sample, img=sample['img'].astype(np.float32) + 9 * draws + self.calls)


class RunOutOfMemory(Hook):
    """Asks torch for more memory than any machine has."""

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        torch.empty(2**60, dtype=torch.uint8)
