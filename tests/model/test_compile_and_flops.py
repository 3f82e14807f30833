import pytest
import torch
from mmengine.analysis import get_model_complexity_info
from torch.utils.flop_counter import FlopCounterMode

from swin_backbone import SwinBackbone

from ..helpers import assert_steps_close, small, step

TWO_STAGES = dict(depths=(2, 2), num_heads=(1, 2), out_indices=(0, 1), drop_path_rate=0.0)
needs_dynamo = pytest.mark.skipif(torch.__version__ < '2.7', reason='whole graphs need torch 2.7')


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


@needs_dynamo
@pytest.mark.parametrize(
    'options, compiler',
    [
        (dict(drop_path_rate=0.3), 'aot_eager'),
        pytest.param(dict(with_cp=True), 'aot_eager', marks=pytest.mark.slow),
        pytest.param(
            dict(version=2, with_cp=True, qkv_bias=False), 'aot_eager', marks=pytest.mark.slow
        ),
        pytest.param(
            dict(backend='triton', depths=(2, 1), window_size=4),
            'aot_eager',
            marks=pytest.mark.slow,
        ),
        pytest.param(dict(), 'inductor', marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_one_whole_graph_serves_every_size(options, compiler):
    device = 'cuda' if torch.cuda.is_available() else 'cpu'
    eager, compiled = (small(**{**TWO_STAGES, **options}).to(device) for _ in range(2))
    compiled.compile(fullgraph=True, dynamic=True, backend=compiler)
    sizes = [(45, 61), (28, 56), (19, 26)] + [(96, 64), (200, 150)] * ('backend' not in options)
    for i, size in enumerate(sizes):
        image = torch.randn(2, 3, *size, device=device)
        with torch.compiler.set_stance('fail_on_recompile' if i else 'default'):
            assert_steps_close(step(compiled, image), step(eager, image))


@needs_dynamo
@pytest.mark.parametrize('change', ['hook', 'overlap'])
def test_a_changed_stem_takes_effect_when_compiled(change):
    model = small(depths=(1,), num_heads=(1,), out_indices=(0,), strides=(4,)).eval()
    if change == 'hook':
        model.patch_embed.projection.register_forward_hook(lambda _, __, out: out.relu())
    else:
        model.patch_embed.projection = torch.nn.Conv2d(3, 32, 7, stride=4, padding=2)
    image = torch.randn(1, 3, 30, 41)
    compiled = torch.compile(model, fullgraph=True, backend='eager')
    torch.testing.assert_close(compiled(image), model(image), atol=1e-4, rtol=0)


def multiply_adds(model, *inputs):
    with FlopCounterMode(display=False) as counter:
        model(*inputs)
    return counter.get_total_flops() // 2


@pytest.mark.parametrize('backend', ['auto', 'reference', 'portable', 'triton'])
def test_swin_t_costs_4_5_g(backend):
    model = SwinBackbone(backend=backend).eval()
    assert multiply_adds(model, torch.randn(1, 3, 224, 224)) / 1e9 == pytest.approx(4.5, abs=0.02)
    assert get_model_complexity_info(model, (3, 224, 224))['flops'] / 1e9 == pytest.approx(
        4.5, abs=0.02
    )


@pytest.mark.parametrize(
    'height, width, channels, window', [(14, 21, 32, 7), (24, 12, 48, 12), (8, 8, 16, 2)]
)
def test_the_papers_law(height, width, channels, window):
    block = small(embed_dims=channels, window_size=window).stages[0].blocks[1]
    expected = 4 * height * width * channels**2 + 2 * window**2 * height * width * channels
    assert multiply_adds(block.attn, torch.randn(1, height, width, channels)) == expected
