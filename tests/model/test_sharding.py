"""FSDP, on two real ranks; and weights whose memory it has freed."""

import pytest
import torch

from ..helpers import ROOT, require_triton, small, torchrun


@pytest.mark.skipif(torch.__version__ < '2.6', reason='FSDP needs a GPU, or has no fully_shard')
@pytest.mark.parametrize(
    'subjects',
    [
        ('ours', 'accelerated'),
        pytest.param(('ours-v2', 'accelerated-afterwards'), marks=pytest.mark.slow),
    ],
    ids=' and '.join,
)
def test_every_way_of_sharding_gives_the_whole_models_results(subjects):
    options = dict(cwd=ROOT, env=dict(CUDA_VISIBLE_DEVICES=''))
    output = torchrun('tests.model.sharded_ranks', 'fsdp1,fsdp2', *subjects, **options)
    assert output.count('agrees') == 2


@pytest.mark.parametrize('backend', ['native', 'triton'])
@pytest.mark.parametrize('offset', [0, 1000])
def test_no_kernel_reads_a_weight_whose_storage_is_freed(backend, offset):
    device = 'cpu'
    if backend == 'triton':
        require_triton()
        device = 'cuda' if torch.cuda.is_available() else 'cpu'
    model = small(depths=(1,), num_heads=(2,), out_indices=(0,), window_size=3, backend=backend)
    flat = torch.ones(offset + 32, device=device)  # FSDP1 makes each weight a view of such a tensor
    model.to(device).stages[0].blocks[0].norm1.weight.data = flat[offset:]
    flat.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match='has no memory'):
        model(torch.ones(1, 3, 8, 8, device=device))
