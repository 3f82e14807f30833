"""Joining the other ranks: NCCL on GPUs, and gloo without, which mmengine cannot do by itself."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import init_dist
from mmengine.utils.dl_utils import set_multi_processing

from ...errors import UsageError

_RANK_VARIABLES = {'pytorch': 'RANK', 'slurm': 'SLURM_PROCID', 'mpi': 'OMPI_COMM_WORLD_RANK'}


@contextmanager
def process_group(cfg: Config) -> Iterator[None]:
    if cfg.launcher == 'none' and int(os.environ.get('LOCAL_WORLD_SIZE', 1)) > 1:
        cfg.launcher = 'pytorch'  # or each of torchrun's ranks would train alone, in one folder
    if cfg.launcher == 'none':
        yield
        return
    if _RANK_VARIABLES[cfg.launcher] not in os.environ:
        raise UsageError(
            f'--launcher {cfg.launcher} finds no {_RANK_VARIABLES[cfg.launcher]}: '
            'start the job with tools/dist_train.sh or tools/slurm_train.sh'
        )
    env = cfg.get('env_cfg', {})
    set_multi_processing(**env.get('mp_cfg', {}), distributed=True)  # the Runner's first step
    options = dict(env.get('dist_cfg', {}))
    if cfg.launcher == 'pytorch' and get_device() in ('cpu', 'cuda', 'mps'):
        _join_torchrun(options)
    elif get_device() == 'cpu':
        _join_without_gpus(cfg.launcher, options)
    else:
        init_dist(cfg.launcher, **options)
    yield
    torch.distributed.destroy_process_group()  # not after an error: it could wait for a dead rank


def _join_torchrun(options: dict) -> None:
    backend = 'gloo'
    if torch.cuda.is_available():
        backend, rank = options.get('backend', 'nccl'), int(os.environ['LOCAL_RANK'])
        if rank >= torch.cuda.device_count():
            raise UsageError(f'local rank {rank} has no GPU: there are {torch.cuda.device_count()}')
        torch.cuda.set_device(rank)
    timeout = timedelta(seconds=options.get('timeout', 1800))
    store, rank, size = next(torch.distributed.rendezvous('env://', timeout=timeout))
    # torchrun's store outlives a restart, and with it the addresses of the ranks that died.
    attempt = int(os.environ.get('TORCHELASTIC_RESTART_COUNT', 0))
    if int(os.environ.get('LOCAL_WORLD_SIZE', size)) < size:  # each machine counts for itself
        attempt = (store.add(f'ranks-joined-of-{size}', 1) - 1) // size
    store = torch.distributed.PrefixStore(f'attempt-{attempt}-of-{size}', store)
    torch.distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=timeout
    )


def _join_without_gpus(launcher: str, options: dict) -> None:
    if launcher != 'slurm':
        raise UsageError(f'--launcher {launcher} needs GPUs')
    env = os.environ
    if 'MASTER_ADDR' not in env:
        command = ['scontrol', 'show', 'hostname', env['SLURM_NODELIST']]
        env['MASTER_ADDR'] = subprocess.check_output(command, text=True).split()[0]
    env.setdefault('MASTER_PORT', str(options.get('port', 29500)))
    env.update(
        RANK=env['SLURM_PROCID'], WORLD_SIZE=env['SLURM_NTASKS'], LOCAL_RANK=env['SLURM_LOCALID']
    )
    _join_torchrun(options)
