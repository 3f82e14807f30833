"""Run under torchrun: the first rank works for longer than a collective waits, then refuses."""

import time
from datetime import timedelta

import pytest
from torch.distributed.distributed_c10d import _set_pg_timeout

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.request import Request
from swin_backbone.toolkit.training.ranks import join_ranks

if __name__ == '__main__':
    with join_ranks(Request(device='cpu'), None) as ranks:
        _set_pg_timeout(timedelta(seconds=3))
        ranks.store.set_timeout(timedelta(seconds=3))
        with pytest.raises(UsageError, match='bad data'), ranks.waiting_for_first():
            if ranks.is_first:
                time.sleep(6)
                raise UsageError('bad data')
        print('has heard the refusal', flush=True)
