"""`export --whole-model`: one file from pixels to answers, in two runtimes."""

import copy
import functools
import json
import platform
import re
import shutil

import numpy as np
import onnx
import pytest
import torch
from mmengine.config import Config
from PIL import Image

from swin_backbone.toolkit.export import rcnn_graph, whole_model
from swin_backbone.toolkit.export.agreement import AgreementCheck
from swin_backbone.toolkit.export.preprocessing import Preprocessing
from swin_backbone.toolkit.overwriting import output_file
from swin_backbone.toolkit.prediction import Predictor
from swin_backbone.toolkit.prediction.model import TrainedModel
from swin_backbone.toolkit.runs.opening import open_trained
from swin_backbone.toolkit.runtimes import in_onnxruntime, in_openvino, traced

from ...docs.pages import blocks, commands
from ...helpers import ROOT, command, python, randomise, refusal
from ...openmmlab.models import build, narrow
from ..prediction.scenes import (
    CLASSES,
    boxes_of,
    iou,
    scene,
    snapshot,
    with_one_logit,
    worst_recall,
)

IMAGES = [scene(100)[0], scene(1, (101, 37))[0], scene(2, (45, 90))[0]]
IMAGES += [np.full((20, 30, 3), 30, np.uint8), np.zeros((1, 1, 3), np.uint8)]  # no objects


@functools.cache
def exported(runs, kind):
    before, file = snapshot(getattr(runs, kind)), runs.root / f'{kind}.onnx'
    command('export', getattr(runs, kind), file, '--whole-model')
    assert snapshot(getattr(runs, kind)) == before
    return file


def assert_follows(runtime, predictor, images=IMAGES):
    compared = 0
    for image in images:
        found, right = runtime(image), predictor(image)
        if right.label_map is not None:
            assert found.keys() == {'label_map'} and found['label_map'].shape == image.shape[:2]
            assert (found['label_map'] == right.label_map).mean() >= 0.999
            compared += right.label_map.any()
            continue
        count = (found['scores'] > predictor.score_thr).sum()
        assert np.array_equal(found['labels'][:count], right.labels)
        np.testing.assert_allclose(found['boxes'][:count], right.boxes, atol=0.01)
        np.testing.assert_allclose(found['scores'][:count], right.scores, atol=1e-4)
        assert ('masks' in found) == (right.masks is not None)
        if right.masks is not None:
            assert found['masks'].shape == (len(found['scores']), *image.shape[:2])
            assert ((found['masks'][:count] != np.asarray(right.masks)).sum((1, 2)) <= 1).all()
        compared += count
    assert compared


@pytest.mark.parametrize('runtime', [in_onnxruntime, in_openvino])
@pytest.mark.parametrize('kind', ['detector', 'segmenter'])
def test_the_file_answers_as_the_run_does_at_any_size(kind, runtime, runs):
    assert_follows(runtime(exported(runs, kind)), Predictor(getattr(runs, kind), tile=0))


def test_the_file_is_standard_and_describes_itself(runs):
    content = onnx.load(exported(runs, 'detector'))
    onnx.checker.check_model(content)
    assert {node.domain for node in content.graph.node} == {''}
    about = {p.key: json.loads(p.value) for p in content.metadata_props}
    threshold = Predictor(runs.detector).score_thr
    assert about == dict(classes=CLASSES, image_size=[64, 48], score_thr=threshold)


BOXES_ALONE = """
model.update(type='FasterRCNN')
model['roi_head'].update(mask_head=None, mask_roi_extractor=None)
pipeline[1] = dict(type='Resize', scale=(64, 64), keep_ratio=True)
"""
STRETCHED = "pipeline[1] = dict(type='Resize', scale_factor=(0.5, 1.0))"
SLIDING = "model['test_cfg'].update(mode='slide', crop_size=(32, 40), stride=(20, 24))"
PADDED = """
model['data_preprocessor'].update(test_cfg=dict(size_divisor=32))
pipeline.insert(1, dict(type='Resize', scale=(64, 64), keep_ratio=True))
"""


def amended(run, code, folder):
    """The run's config as a new file, after `code`, and the run's checkpoint."""
    cfg, weights = open_trained(run)
    settings = cfg.to_dict()
    exec(code, dict(settings, pipeline=settings['test_dataloader']['dataset']['pipeline']))
    (config := folder / 'config.py').write_text(
        '\n'.join(f'{k} = {v!r}' for k, v in settings.items())
    )
    return config, weights


@pytest.mark.slow
@pytest.mark.parametrize(
    'kind, code, zoom',
    [
        ('detector', BOXES_ALONE, (2, 2)),
        ('detector', STRETCHED, (1, 2)),
        ('segmenter', SLIDING, (1, 1)),
        ('segmenter', PADDED, (2, 2)),
    ],
    ids=['boxes alone', 'stretched', 'sliding', 'padded'],
)
def test_other_models_and_pipelines(kind, code, zoom, runs, tmp_path):
    source = amended(getattr(runs, kind), code, tmp_path)
    command('export', *source, tmp_path / 'a.onnx', '--whole-model', '--images', runs.images)
    # Enlarged as the pipeline shrinks them, so that OpenCV has nothing to round.
    images = [scene(3, size)[0] for size in [(64, 48), (64, 25), (37, 64)]]
    images = [x.repeat(zoom[0], 0).repeat(zoom[1], 1) for x in images]
    for runtime in (in_onnxruntime, in_openvino):
        assert_follows(runtime(tmp_path / 'a.onnx'), Predictor(*source, tile=0), images)


@pytest.mark.slow
@pytest.mark.parametrize(
    'name', ['mmdet/mask-rcnn_swinv2-t_1x_coco', 'mmseg/upernet_swin-t_160k_ade20k']
)
def test_shipped_configs_of_four_stages(name, runs, save, tmp_path, capsys):
    cfg = narrow(Config.fromfile(ROOT / f'configs/{name}.py'))
    cfg.test_dataloader.dataset.pipeline[1].scale = (160, 120)
    if 'roi_head' in cfg.model:
        cfg.model.test_cfg.rpn.max_per_img = 20
        cfg.model.test_cfg.rcnn.update(score_thr=0, max_per_img=5)
    weights = save(dict(state_dict=randomise(build(copy.deepcopy(cfg))).state_dict()))
    cfg.dump(config := str(tmp_path / 'config.py'))
    command(
        'export', config, weights, tmp_path / 'a.onnx', '--whole-model', '--images', runs.images
    )
    assert re.search(r'OpenVINO agrees on [1-9]', capsys.readouterr().out)


@pytest.mark.parametrize('keep_ratio', [True, False])
@pytest.mark.parametrize('size', ['scale=(133, 80)', 'scale=50', 'scale_factor=(1.5, 0.7)'])
def test_any_image_is_resized_as_the_pipeline_does(size, keep_ratio, runs, tmp_path):
    code = f"pipeline[1] = dict(type='Resize', {size}, keep_ratio={keep_ratio})"
    model = TrainedModel(*open_trained(*amended(runs.detector, code, tmp_path)), 'cpu')
    random, preparation = np.random.default_rng(0), Preprocessing(model, IMAGES[0])
    for _ in range(40):
        image = random.integers(0, 256, (*random.integers(5, 200, 2), 3), np.uint8)
        (right,) = model.batch([model.read(image)])['inputs']
        ours = preparation.pixels(torch.from_numpy(image))[0]
        assert ours.shape == right.shape and (ours - right).abs().max() <= 1
        if platform.machine().lower() in ('x86_64', 'amd64'):  # on Arm, OpenCV rounds otherwise
            assert (ours != right).float().mean() < 0.002


@pytest.mark.parametrize('side', [224, 288, 448, 901])
def test_runtimes_round_resized_pixels_alike(side, runs, tmp_path):
    code = f"pipeline[1] = dict(type='Resize', scale=({side}, {side}), keep_ratio=True)"
    model = TrainedModel(*open_trained(*amended(runs.detector, code, tmp_path)), 'cpu')
    preparation, axes = Preprocessing(model, IMAGES[0]), {0: 'height', 1: 'width'}
    free_axes = dict(image=axes, pixels={2: 'rows', 3: 'columns'}, size={})
    graph = traced(preparation, torch.from_numpy(IMAGES[0]), free_axes)
    for runtime in (in_onnxruntime(graph), in_openvino(graph)):
        for shape in [(480, 640), (401, 427), (3000, 1999)]:
            image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
            right, _ = preparation(torch.from_numpy(image))
            np.testing.assert_allclose(runtime(image)['pixels'], right, atol=1e-4)


@pytest.mark.slow
def test_one_logit(runs, save, tmp_path):
    content, options = with_one_logit(runs.segmenter)
    command('export', runs.segmenter, save(content), tmp_path / 'a.onnx', '--whole-model', *options)
    pixels, numbers, _ = scene(100)
    assert worst_recall(in_onnxruntime(tmp_path / 'a.onnx')(pixels)['label_map'], numbers > 0) > 0.8


@pytest.mark.slow
def test_six_deep_bands_are_scaled_inside_the_file(runs):
    import tifffile

    runtime = in_onnxruntime(exported(runs, 'six_bands'))
    bands = tifffile.imread(runs.root / 'deep/images/val/101.tif').astype(np.float32)
    assert_follows(runtime, Predictor(runs.six_bands), [bands])


@pytest.mark.parametrize(
    'kind, score',
    [pytest.param('detector', 'segm_mAP', marks=pytest.mark.slow), ('segmenter', 'mIoU')],
)
def test_int8_is_scored_beside_fp32(kind, score, runs, tmp_path, capsys):
    source, file = getattr(runs, kind), tmp_path / 'a.onnx'
    command('test', source, '--work-dir', tmp_path / 'scored')
    logged = ''.join(path.read_text() for path in tmp_path.glob('scored/**/*.log'))
    before = snapshot(source)
    command('export', source, file, '--whole-model', '--precision', 'int8')
    assert snapshot(source) == before

    names, *rows = (line.split() for line in capsys.readouterr().out.splitlines()[-4:-1])
    exact, rounded = (dict(zip(names, map(float, row[1:]))) for row in rows)
    assert exact[score] == pytest.approx(
        float(re.findall(rf'{score}: ([\d.]+)', logged)[-1]), rel=1e-3
    )
    assert rounded[score] == pytest.approx(exact[score], rel=0.08) and rounded['ms/image'] > 0
    content = onnx.load(file)
    assert {'MatMulInteger', 'QuantizeLinear'} <= {node.op_type for node in content.graph.node}
    assert 'classes' in [entry.key for entry in content.metadata_props]
    image = scene(2, (200, 150))[0] if kind == 'segmenter' else IMAGES[0]
    ours, theirs = (runtime(file)(image) for runtime in (in_onnxruntime, in_openvino))
    if kind == 'segmenter':
        assert (ours['label_map'] == theirs['label_map']).mean() > 0.995
    else:
        assert iou(ours['boxes'][ours['scores'] > 0.5], theirs['boxes']).max(1).min() > 0.9


@pytest.mark.parametrize(
    'kind, figure',
    [
        ('segmenter', 'mIoU'),
        pytest.param('detector', '_mAP', marks=pytest.mark.slow),
        pytest.param('segmenter', 'agreement', marks=pytest.mark.slow),
        pytest.param('detector', 'agreement', marks=pytest.mark.slow),
    ],
)
def test_int8_that_collapses_is_written_only_if_accepted(kind, figure, runs, tmp_path, monkeypatch):
    quantize = whole_model.quantize

    def badly_calibrated(graph, images, out):
        """On values that are far too large, so that real ones round to nothing."""
        quantize(graph, images, out)
        content = onnx.load(out)
        scales = {node.input[1] for node in content.graph.node if node.op_type == 'QuantizeLinear'}
        for tensor in content.graph.initializer:
            if tensor.name in scales:
                scale = np.asarray(onnx.numpy_helper.to_array(tensor) * np.float32(1000))
                tensor.CopyFrom(onnx.numpy_helper.from_array(scale, tensor.name))
        onnx.save(content, out)

    monkeypatch.setattr(whole_model, 'quantize', badly_calibrated)
    file = tmp_path / 'a.onnx'
    arguments = ['export', getattr(runs, kind), file, '--whole-model', '--precision', 'int8']
    if figure == 'agreement':
        arguments += ['--cfg-options', 'val_dataloader.dataset.ann_file=gone']
    message = refusal(*arguments)
    assert f'{figure} falls from' in message and not snapshot(tmp_path)
    command(*arguments, *message.split()[-2:])
    assert file.exists()


def test_a_second_runtime_that_differs_is_named(runs, tmp_path, monkeypatch, capsys):
    def upside_down(content):
        return lambda image: dict(label_map=in_onnxruntime(content)(image)['label_map'][::-1])

    monkeypatch.setattr(whole_model, 'in_openvino', upside_down)
    command('export', runs.segmenter, tmp_path / 'a.onnx', '--whole-model')
    assert 'OpenVINO agrees on only' in capsys.readouterr().out and (tmp_path / 'a.onnx').exists()


@pytest.mark.parametrize('moved, agrees', [(1, True), (2, False)])
def test_one_object_among_few_may_differ(moved, agrees, runs):
    model = TrainedModel(*open_trained(runs.detector), 'cpu')
    check = AgreementCheck(model, [runs.images / f'{seed}.png' for seed in (101, 102)])

    def runtime(image):
        found = next(b for a, b in zip(check.images, check.expected) if a is image)
        boxes = found.boxes.copy()
        boxes[: moved * (image is check.images[0])] += 1
        return dict(boxes=boxes, scores=found.scores, labels=found.labels, masks=found.masks)

    assert 6 <= sum(len(found.scores) for found in check.expected) < 40
    assert check(runtime)[0] == agrees


def test_a_graph_that_fails_its_check_leaves_the_old_file(runs, tmp_path, monkeypatch):
    with output_file(file := tmp_path / 'a.onnx') as partial:
        partial.write_text('the last export')
    before = snapshot(tmp_path)
    decode = rcnn_graph._decode
    monkeypatch.setattr(rcnn_graph, '_decode', lambda *arguments: decode(*arguments) + 0.5)
    assert 'no file was written' in refusal('export', runs.detector, file, '--whole-model')
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    'options, message',
    [
        (['--cfg-options', 'model.test_cfg.rcnn.nms.type=soft_nms'], 'soft_nms'),
        (['--cfg-options', 'test_dataloader.dataset.pipeline.1.interpolation=area'], "'area'"),
        (['--images', 'absent.png'], 'absent.png does not exist'),
        (['--prefix', 'backbone'], '--prefix'),
        (['--max-drop', '10'], 'needs --precision int8'),
    ],
)
def test_what_cannot_be_exported_is_named(options, message, runs, tmp_path):
    assert message in refusal(
        'export', runs.detector, tmp_path / 'a.onnx', '--whole-model', *options
    )
    assert not snapshot(tmp_path)


@pytest.mark.slow
def test_without_its_data_a_run_needs_images(runs, tmp_path, capsys):
    arguments = ('export', runs.segmenter, tmp_path / 'a.onnx', '--precision', 'int8')
    assert '--whole-model' in refusal(*arguments)
    away = runs.data.rename(runs.root / 'away')
    try:
        assert '--images' in refusal(*arguments, '--whole-model')
        command(*arguments, '--whole-model', '--images', away / 'images/val')
    finally:
        away.rename(runs.data)
    assert 'no metric' in capsys.readouterr().out and (tmp_path / 'a.onnx').exists()


@pytest.mark.slow
def test_the_manuals_commands(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(runs.segmenter, 'work_dirs/cells')
    for arguments in commands('export.md', 'sh'):
        if 'work_dirs/cells' in arguments:
            command(*arguments)
    inputs = {file.name: onnx.load(file).graph.input[0] for file in tmp_path.glob('*.onnx')}
    ranks = {name: len(image.type.tensor_type.shape.dim) for name, image in inputs.items()}
    assert ranks == {'cells.onnx': 3, 'cells-int8.onnx': 3, 'backbone.onnx': 4}


def test_the_manuals_programs_run_without_us(runs, tmp_path):
    shutil.copy(exported(runs, 'detector'), tmp_path / 'cells.onnx')
    Image.fromarray(IMAGES[0]).save(tmp_path / 'a.jpg', quality=95)
    pixels, numbers, labels = scene(7, (250, 190))
    Image.fromarray(pixels).save(tmp_path / 'mosaic.jpg', quality=95)
    absent = ['swin_backbone', 'torch', 'mmengine', 'openvino.tools.ovc']  # the last sends reports
    start = f'import sys; sys.modules.update(dict.fromkeys({absent}))\n'
    kept = "found['labels'][found['scores'] > about['score_thr']]"
    report, (*whole, tiled) = (
        f'print(sorted(classes[i] for i in {kept}))\n',
        blocks('export.md')[:3],
    )
    program = start + ''.join(block + report for block in whole) + tiled
    program += 'print(json.dumps([[classes.index(n), *box.tolist()] for n, _, box in objects]))'
    lines = python('-c', program, cwd=tmp_path, env=dict(ORT_DISABLE_TELEMETRY=1)).splitlines()
    right = Predictor(runs.detector)(tmp_path / 'a.jpg').names
    assert right and lines.count(str(sorted(right))) == 2
    objects = np.array(json.loads(lines[-1]), np.float32)
    is_same = (iou(boxes_of(numbers), objects[:, 1:]) > 0.5) & (labels[:, None] == objects[:, 0])
    assert len(labels) > 40 and is_same.any(1).mean() >= 0.95 and len(objects) <= 1.05 * len(labels)
