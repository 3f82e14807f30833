"""One exported graph serves any batch and size."""

import pytest
import torch

from swin_backbone.toolkit.export import backbone
from swin_backbone.toolkit.runtimes import in_onnxruntime

from ...helpers import ROOT, SMALL, assert_maps_close, command, refusal, small

TWO_STAGES = dict(depths=(2, 2), num_heads=(1, 2), out_indices=(0, 1))
SHAPES = [(1, 3, 5, 9), (1, 3, 28, 56), (3, 3, 61, 130)]
needs_dynamo = pytest.mark.skipif(torch.__version__ < '2.9', reason='symbolic sizes need torch 2.9')


def assert_file_follows(path, model):
    onnx = pytest.importorskip('onnx')
    graph = onnx.load(path)
    assert {node.domain for node in graph.graph.node} == {''} and not graph.functions
    runtime = in_onnxruntime(path)
    for image in map(torch.randn, SHAPES):
        maps = runtime(image.numpy()).values()
        assert_maps_close([torch.from_numpy(x) for x in maps], model(image))


def files(tmp_path, options):
    model = small(**options).eval()
    (tmp_path / 'config.py').write_text(
        f'model = dict(backbone={dict(SMALL, **options, type="SwinBackbone")})'
    )
    torch.save(
        dict(state_dict={f'backbone.{k}': v for k, v in model.state_dict().items()}),
        tmp_path / 'a.pth',
    )
    return model, (tmp_path / 'config.py', tmp_path / 'a.pth', tmp_path / 'out/a.onnx')


@pytest.mark.parametrize(
    'options',
    [
        TWO_STAGES,
        dict(TWO_STAGES, version=2, window_size=(8, 4)),
        dict(TWO_STAGES, use_abs_pos_embed=True, strides=(4, 1), with_cp=True),
    ],
    ids=['v1', 'v2', 'unusual'],
)
@pytest.mark.slow
def test_the_command_writes_one_file(options, tmp_path):
    model, arguments = files(tmp_path, options)
    command('export', *arguments)
    assert {path.name for path in (tmp_path / 'out').iterdir()} == {'a.onnx', '.swin-outputs'}
    assert_file_follows(arguments[2], model)
    assert [*in_onnxruntime(arguments[2])(torch.ones(1, 3, 8, 8).numpy())] == ['stage0', 'stage1']


def test_a_graph_that_fails_its_check_is_not_written(tmp_path, monkeypatch):
    other = small(**TWO_STAGES, qk_scale=0.01).eval()
    monkeypatch.setattr(backbone, '_write', lambda _, example, path: trace(other, path))
    assert 'differs from PyTorch' in refusal('export', *files(tmp_path, TWO_STAGES)[1])
    assert not [*(tmp_path / 'out').iterdir()]


def trace(model, path, **options):
    options.update(dict(dynamo=False) if torch.__version__ >= '2.5' else {})
    axes = dict(image={0: 'batch', 2: 'height', 3: 'width'})
    torch.onnx.export(
        model,
        (torch.randn(2, 3, 64, 96),),
        str(path),
        input_names=['image'],
        dynamic_axes=axes,
        **options,
    )


@pytest.mark.parametrize('version', [1, 2])
@pytest.mark.parametrize('opset', [11, None])  # 11 is MMDeploy's default
def test_plain_onnx_export_by_tracing(version, opset, tmp_path):
    model = small(**TWO_STAGES, version=version, use_abs_pos_embed=bool(opset)).eval()
    trace(model, tmp_path / 'a.onnx', opset_version=opset)
    assert_file_follows(tmp_path / 'a.onnx', model)


@needs_dynamo
@pytest.mark.parametrize('version', [1, pytest.param(2, marks=pytest.mark.slow)])
def test_plain_torch_export(version):
    model, free = small(**TWO_STAGES, version=version).eval(), torch.export.Dim.DYNAMIC
    program = torch.export.export(
        model, (torch.randn(2, 3, 100, 140),), dynamic_shapes=({0: free, 2: free, 3: free},)
    )
    assert {
        node.target.namespace for node in program.graph.nodes if hasattr(node.target, 'namespace')
    } == {'aten'}
    for image in map(
        torch.randn, [(1, 3, 9, 9), (1, 3, 28, 56), (3, 3, 61, 130), (2, 3, 224, 224)]
    ):
        assert_maps_close(program.module()(image), model(image))


@pytest.mark.slow
def test_swin_t(tmp_path):
    pytest.importorskip('mmdet')
    model = small(embed_dims=96, depths=(2, 2, 6, 2), num_heads=(3, 6, 12, 24)).eval()
    torch.save(model.state_dict(), tmp_path / 'a.pth')
    command(
        'export',
        ROOT / 'configs/mmdet/mask-rcnn_swin-t_1x_coco.py',
        tmp_path / 'a.pth',
        tmp_path / 'a.onnx',
    )
    assert_file_follows(tmp_path / 'a.onnx', model)
