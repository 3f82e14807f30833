"""Real ranks, through the real scripts. Their paths have spaces."""

import os
import re
import sys
from collections import Counter

import pytest
import torch

from swin_backbone import checkpoint
from swin_backbone.toolkit.runs.opening import load_config

from ...helpers import ROOT, finish, free_port, run, small, start, torchrun
from ..runs.probes import Record, using
from .two_ranks import CASES

DIST_TRAIN = ROOT / 'tools/dist_train.sh'
RECORD = ('Record', {})


def assert_ranks_agree(work):
    first, second = (torch.load(work / f'rank{rank}.record') for rank in (0, 1))
    assert all(torch.equal(value, second['last'][key]) for key, value in first['last'].items())
    assert first['images'] != second['images']
    name = 'backbone.stages.1.blocks.0.attn.w_msa.qkv.weight'
    assert not torch.equal(first['first'][name], first['last'][name])


def launch(script, *arguments, succeeds=True, **env):
    return run(script, *arguments, env=dict(env, PORT=free_port()), succeeds=succeeds)


def test_under_plain_torchrun_the_data_is_read_once_and_the_ranks_share_each_epoch(
    data, save, work
):
    options = ('--data', data, '--task', 'semantic', '--weights', save(small().state_dict()))
    options += (
        '--epochs',
        2,
        '--work-dir',
        work,
        '--cfg-options',
        f'default_hooks.record.type={Record.__module__}.Record',
    )
    output = torchrun('tests.toolkit.training.watched', 'train', *options)
    assert re.findall(r'rank (\d) reads the images', output) == ['0']
    assert output.count('4 steps of 2 images (2.0 epochs)') == 1
    assert load_config(work).train_cfg.max_iters == 4
    assert_ranks_agree(work)
    steps = (torch.load(work / f'rank{rank}.record')['images'].values() for rank in (0, 1))
    seen = Counter(name for batches in steps for batch in batches for name in batch)
    assert seen == {f'{number}.png': 2 for number in range(8)}


@pytest.mark.slow
def test_ranks_wait_for_the_first_without_a_timeout_and_hear_its_refusal():
    assert torchrun('tests.toolkit.training.slow_first_rank').count('has heard the refusal') == 2


@pytest.mark.slow
def test_two_ranks_train_and_score_a_detector(config, folder, work):
    file = config('detector', using(RECORD) + "model['backbone']['frozen_stages'] = 0")
    data = ('--data', folder, '--classes', 'bar', 'square')
    trained = launch(DIST_TRAIN, file, 2, '--work-dir', work, *data, '--auto-scale-lr')
    assert_ranks_agree(work)
    assert 'current batch size is 4' in next(work.glob('*/*.log')).read_text()
    scored = launch(ROOT / 'tools/dist_test.sh', work, 2, *data)
    assert re.findall(r'best.pth: (.*)', scored) == re.findall(r'Best .*? 4: (.*)', trained) != []


@pytest.mark.slow
def test_two_machines_with_one_rank_each_are_one_job_without_a_launcher_flag(tiny, data, work):
    launcher = ('-m', 'torch.distributed.run', '--nnodes=2', f'--master_port={free_port()}')
    job = ('-m', 'swin_backbone', 'train', tiny(using(RECORD)), '--work-dir', work, '--data', data)
    nodes = [start(sys.executable, *launcher, f'--node_rank={rank}', *job) for rank in (0, 1)]
    assert ['mIoU' in finish(node) for node in nodes] == [True, False]
    assert_ranks_agree(work)


@pytest.mark.slow
def test_half_the_batch_on_each_rank_gives_the_same_gradients():
    output = torchrun('tests.toolkit.training.two_ranks', cwd=ROOT)
    assert output.count('same gradients') == 2 * len(CASES)


@pytest.mark.slow
def test_after_a_rank_dies_the_job_restarts_by_itself(tiny, work):
    file = tiny(using(RECORD, ('Die', dict(rank=1, step=3))))
    launch(DIST_TRAIN, file, 2, '--work-dir', work, MAX_RESTARTS=1)
    assert list(torch.load(work / 'rank0.record')['images']) == [2, 3]
    assert_ranks_agree(work)


SRUN = """#!/usr/bin/env bash
# Stands in for Slurm: notes its options, and starts two tasks here.
while [[ $1 == --* ]]; do echo "srun $1"; shift; done
export SLURM_NTASKS=2 SLURM_NODELIST=localhost MASTER_ADDR=127.0.0.1 OMP_NUM_THREADS=1
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!
"""


@pytest.mark.slow
def test_under_slurm_a_signal_to_one_rank_stops_all_with_a_checkpoint(tiny, work, tmp_path):
    (tmp_path / 'srun').write_text(SRUN)
    (tmp_path / 'srun').chmod(0o755)
    env = dict(
        PATH=f'{tmp_path}:{os.environ["PATH"]}',
        GPUS=2,
        SRUN_ARGS='--qos=a --time=5',
        MASTER_PORT=free_port(),
    )
    file = tiny(using(('Signal', dict(rank=1, step=2))))
    output = run(
        ROOT / 'tools/slurm_train.sh',
        'gpu',
        'my job',
        file,
        work,
        '--resume',
        env=env,
        succeeds=False,
    )
    assert {'srun --job-name=my job', 'srun --ntasks=2', 'srun --time=5'} <= {*output.splitlines()}
    assert output.count('Stopped after step 3 of 4') == 1 and 'Traceback' not in output
    assert checkpoint.load(work / 'stopped.pth')['meta']['iter'] == 3


@pytest.mark.parametrize(
    'arguments, message', [(['a.py'], 'usage'), (['a.py', 'two'], 'number of ranks')]
)
def test_the_script_explains_its_arguments(arguments, message):
    assert message in run(DIST_TRAIN, *arguments, succeeds=False)
