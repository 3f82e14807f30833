"""What is particular to the portable path."""

from unittest.mock import Mock

import pytest
import torch

from swin_backbone.backends.portable import branch, layers, products

from ..helpers import assert_steps_close, small, step

has_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason='needs oneDNN')


@pytest.mark.parametrize('onednn', [False, pytest.param(True, marks=has_onednn)])
def test_both_matrix_libraries_whatever_the_processor(onednn, monkeypatch):
    monkeypatch.setattr(products, 'PREFERS_ONEDNN', onednn)
    image = torch.randn(2, 3, 150, 200)
    assert_steps_close(*(step(small(backend=name), image) for name in ('portable', 'reference')))


@has_onednn
def test_onednn_sees_few_shapes_however_many_sizes_there_are(monkeypatch):
    monkeypatch.setattr(products, 'PREFERS_ONEDNN', True)
    monkeypatch.setattr(products, 'onednn_linear', calls := Mock(wraps=products.onednn_linear))
    for tokens in range(300, 4000, 37):
        assert len(products.linear(torch.ones(tokens, 128), torch.ones(128, 128))) == tokens
    assert calls.call_count == 100 and len({call[0][0].shape for call in calls.call_args_list}) == 8


@pytest.mark.parametrize('keeps_hidden', [False, True])
def test_with_cp_repeats_only_the_products_that_backward_reads(keeps_hidden, monkeypatch):
    monkeypatch.setattr(branch, 'NARROW', 0 if keeps_hidden else 10**6)
    monkeypatch.setattr(layers, 'linear', linear := Mock(wraps=layers.linear))
    models = [small(with_cp=with_cp, backend='portable').eval() for with_cp in (False, True)]
    image = torch.randn(1, 3, 40, 40)
    right, count = step(models[0], image), linear.call_count
    linear.reset_mock()
    assert_steps_close(step(models[1], image), right)
    repeated = 3 if keeps_hidden else 2  # qkv, proj and the hidden layer; never the MLP's output
    assert linear.call_count == count + repeated * sum(len(s.blocks) for s in models[1].stages)
