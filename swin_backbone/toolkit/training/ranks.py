"""How the processes of a job meet, and how the first does work for all of them."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.utils.dl_utils import set_multi_processing

from ...errors import UsageError
from ...files import replacing
from ...openmmlab.internals import default_device
from ..devices import choose_device
from ..request import Request

Value = TypeVar('Value')

# Each launcher's variables for the rank, the number of ranks, and the rank on this machine.
_VARIABLES = dict(
    pytorch=('RANK', 'WORLD_SIZE', 'LOCAL_RANK'),
    slurm=('SLURM_PROCID', 'SLURM_NTASKS', 'SLURM_LOCALID'),
    mpi=('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE', 'OMPI_COMM_WORLD_LOCAL_RANK'),
)
# What shows that a launcher started several. SLURM_NTASKS is set without `srun` too.
_COUNTS = dict(pytorch='WORLD_SIZE', slurm='SLURM_STEP_NUM_TASKS', mpi='OMPI_COMM_WORLD_SIZE')
_NO_TIMEOUT = timedelta(days=20)  # torch counts milliseconds in 32 bits


@dataclass
class Ranks:
    """The processes of a job. Every one of them must call each method."""

    device: torch.device
    launcher: str = 'none'
    store: Any = None  # torch's key-value store, through which they met
    waits: int = 0  # how many `waiting_for_first` blocks have begun

    def __post_init__(self) -> None:
        self.count, self.is_first = dist.get_world_size(), dist.is_main_process()
        restarts = int(os.environ.get('TORCHELASTIC_RESTART_COUNT', 0))
        self.have_restarted = any(dist.all_gather_object(restarts))

    def from_first(self, value: Value | None) -> Value:
        """Return the first rank's `value`."""
        values: list[Any] = [value]
        dist.broadcast_object_list(values)
        return values[0]

    @contextmanager
    def waiting_for_first(self) -> Iterator[None]:
        """Leave the block together, however long the first takes. All raise its error."""
        first_error = None
        self.waits += 1
        try:
            yield
        except (UsageError, OSError) as error:
            if not self.is_first:
                raise
            first_error = error
        finally:
            if self.store and self.is_first:
                self.store.set(f'done-{self.waits}', '')
        if self.store:  # in a collective, NCCL would give up after its timeout
            self.store.wait([f'done-{self.waits}'], _NO_TIMEOUT)
        shared_error: Exception | None = self.from_first(first_error)
        if shared_error:
            raise shared_error

    def copy_to_other_machines(self, folder: Path | None) -> None:
        """Give each machine the first one's `folder`. They may or may not share a file system."""
        is_first_here = os.environ.get('LOCAL_RANK', '0') == '0'
        if folder is None or sum(dist.all_gather_object(is_first_here)) < 2:
            return
        paths = filter(Path.is_file, folder.rglob('*')) if self.is_first else ()
        files = self.from_first({file: file.read_bytes() for file in paths})
        for file, content in files.items():
            if is_first_here and not (file.is_file() and file.read_bytes() == content):
                with replacing(file) as partial:
                    partial.write_bytes(content)
        dist.barrier()


@contextmanager
def join_ranks(request: Request, cfg: Config | None) -> Iterator[Ranks]:
    """Take the device, and meet the other ranks if a launcher started any."""
    device = choose_device(request.device)
    several = (name for name, count in _COUNTS.items() if int(os.environ.get(count, 1)) > 1)
    launcher = request.launcher or next(several, 'none')
    with default_device(device.type):
        if launcher == 'none':
            if device.type == 'cuda' and device.index is not None:
                torch.cuda.set_device(device)
            yield Ranks(device)
            return
        if device.index is not None:
            raise UsageError(f'each rank takes a device of its own: give --device {device.type}')
        if cfg is None:  # a recipe has not been chosen yet
            cfg = Config()
            cfg.merge_from_dict(request.cfg_options)
        settings = cfg.get('env_cfg', {})
        set_multi_processing(**settings.get('mp_cfg', {}), distributed=True)  # as the Runner would
        _set_torch_variables(launcher, settings.get('dist_cfg', {}))
        yield Ranks(device, launcher, _init_process_group(device, settings.get('dist_cfg', {})))
        torch.distributed.destroy_process_group()  # not after an error: a rank may be dead


def _set_torch_variables(launcher: str, options: dict[str, Any]) -> None:
    """Translate the launcher's environment variables into those of torchrun."""
    env = os.environ
    for torch_name, own_name in zip(_VARIABLES['pytorch'], _VARIABLES[launcher]):
        if own_name not in env:
            raise UsageError(
                f'the launcher {launcher!r} has set no {own_name}. Start the job with '
                'tools/dist_train.sh or tools/slurm_train.sh, or give --launcher none'
            )
        env[torch_name] = env[own_name]
    if 'MASTER_ADDR' not in env:
        if launcher != 'slurm':
            raise UsageError("set MASTER_ADDR to the address of the first rank's machine")
        command = ['scontrol', 'show', 'hostname', env['SLURM_NODELIST']]
        env['MASTER_ADDR'] = subprocess.check_output(command, text=True).split()[0]
    env.setdefault('MASTER_PORT', str(options.get('port', 29500)))


def _init_process_group(device: torch.device, options: dict[str, Any]) -> Any:
    """Start the process group, with gloo on a CPU, which mmengine cannot. Returns the store."""
    backend = 'gloo'
    if device.type not in ('cpu', 'mps'):
        devices, local_rank = getattr(torch, device.type), int(os.environ['LOCAL_RANK'])
        if local_rank >= devices.device_count():
            raise UsageError(
                f'local rank {local_rank} has no GPU: there are {devices.device_count()}'
            )
        devices.set_device(local_rank)
        backend = options.get('backend', 'nccl')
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
    return store
