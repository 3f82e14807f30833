"""`export --whole-model`: one file from pixels to answers, in two runtimes."""

import functools
import json
import re
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

from swin_backbone.toolkit import openvino_runtime
from swin_backbone.toolkit.export import detector
from swin_backbone.toolkit.export.runtime import open_session, run
from swin_backbone.toolkit.prediction import Predictor
from swin_backbone.toolkit.prediction.tiles import iou
from swin_backbone.toolkit.runs.trained import open_trained

from ...docs.pages import blocks, commands
from ...helpers import command, python, refusal
from ..prediction.scenes import CLASSES, scene, snapshot, with_one_logit

IMAGES = [scene(100)[0], scene(1, (101, 37))[0], scene(2, (45, 90))[0]]
IMAGES += [np.full((20, 30, 3), 30, np.uint8), np.zeros((1, 1, 3), np.uint8)]  # no objects


@functools.cache
def exported(runs, kind):
    before, file = snapshot(getattr(runs, kind)), runs.root / f'{kind}.onnx'
    command('export', getattr(runs, kind), file, '--whole-model')
    assert snapshot(getattr(runs, kind)) == before
    return file


def in_onnxruntime(file):
    return functools.partial(run, open_session(file))


def in_openvino(file):
    options = dict(INFERENCE_PRECISION_HINT='f32', INFERENCE_NUM_THREADS=1)
    model = openvino_runtime.openvino_core().compile_model(file, 'CPU', options)
    return lambda image: {port.any_name: value for port, value in model(image).items()}


def assert_follows(runtime, predictor, images=IMAGES, exact=True):
    """Where the pipeline resizes, OpenCV's rounding moves the answers a little."""
    compared = 0
    for image in images:
        found, right = runtime(image), predictor(image)
        if right.label_map is not None:
            assert found.keys() == {'label_map'} and found['label_map'].shape == image.shape[:2]
            assert (found['label_map'] == right.label_map).mean() >= (0.999 if exact else 0.99)
            compared += right.label_map.any()
            continue
        sure = found['scores'] > 0.3
        assert sure.sum() == len(right.scores)
        nearest = iou(right.boxes, found['boxes']).argmax(1) if sure.any() else right.labels
        assert np.array_equal(found['labels'][nearest], right.labels)
        np.testing.assert_allclose(
            found['boxes'][nearest], right.boxes, atol=0.01 if exact else 0.3
        )
        np.testing.assert_allclose(
            found['scores'][nearest], right.scores, atol=1e-4 if exact else 0.03
        )
        assert ('masks' in found) == (right.masks is not None)
        if right.masks is not None:
            assert found['masks'].shape == (len(sure), *image.shape[:2])
            wrong = (found['masks'][nearest] != np.asarray(right.masks)).sum((1, 2))
            assert (wrong <= (1 if exact else 8)).all()
        compared += sure.any()
    assert compared


@pytest.mark.parametrize('runtime', [in_onnxruntime, in_openvino])
@pytest.mark.parametrize('kind', ['detector', 'segmenter'])
def test_the_file_answers_as_the_run_does_at_any_size(kind, runtime, runs):
    assert_follows(runtime(exported(runs, kind)), Predictor(getattr(runs, kind)))


def test_the_file_is_standard_and_names_its_classes(runs):
    content = onnx.load(exported(runs, 'detector'))
    onnx.checker.check_model(content)
    assert {node.domain for node in content.graph.node} == {''}
    assert {p.key: json.loads(p.value) for p in content.metadata_props} == dict(classes=CLASSES)


VARIANTS = {
    'boxes alone, resized': (
        'detector',
        "model.update(type='FasterRCNN')\n"
        "model['roi_head'].update(mask_head=None, mask_roi_extractor=None)\n"
        "pipeline[1] = dict(type='Resize', scale=(90, 56), keep_ratio=True)",
    ),
    'masks, stretched': ('detector', "pipeline[1] = dict(type='Resize', scale_factor=(1.2, 0.9))"),
    'sliding': (
        'segmenter',
        "model['test_cfg'].update(mode='slide', crop_size=(32, 40), stride=(20, 24))",
    ),
    'resized and padded': (
        'segmenter',
        "model['data_preprocessor'].update(test_cfg=dict(size_divisor=32))\n"
        "pipeline.insert(1, dict(type='Resize', scale=(80, 80), keep_ratio=True))",
    ),
}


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
@pytest.mark.parametrize('variant', VARIANTS)
def test_other_models_and_pipelines(variant, runs, tmp_path):
    kind, code = VARIANTS[variant]
    source = amended(getattr(runs, kind), code, tmp_path)
    command('export', *source, tmp_path / 'a.onnx', '--whole-model', '--images', runs.images)
    for runtime in (in_onnxruntime, in_openvino):
        assert_follows(
            runtime(tmp_path / 'a.onnx'), Predictor(*source), IMAGES[:3], 'Resize' not in code
        )


@pytest.mark.slow
def test_one_logit(runs, save, tmp_path):
    content, options = with_one_logit(runs.segmenter)
    command('export', runs.segmenter, save(content), tmp_path / 'a.onnx', '--whole-model', *options)
    pixels, numbers, _ = scene(100)
    assert (in_onnxruntime(tmp_path / 'a.onnx')(pixels)['label_map'] == (numbers > 0)).mean() > 0.9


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
    assert content.metadata_props[0].key == 'classes'
    ours, theirs = (runtime(file)(IMAGES[0]) for runtime in (in_onnxruntime, in_openvino))
    if kind == 'segmenter':
        assert (ours['label_map'] == theirs['label_map']).mean() > 0.99
    else:
        assert iou(ours['boxes'][ours['scores'] > 0.5], theirs['boxes']).max(1).min() > 0.9


def test_a_graph_that_fails_its_check_leaves_the_old_file(runs, tmp_path, monkeypatch):
    (file := tmp_path / 'a.onnx').write_text('the last export')
    decode = detector._decode
    monkeypatch.setattr(detector, '_decode', lambda *arguments: decode(*arguments) + 0.5)
    assert 'no file was written' in refusal('export', runs.detector, file, '--whole-model')
    assert snapshot(tmp_path) == {file: b'the last export'}


@pytest.mark.parametrize(
    'options, message',
    [
        (['--cfg-options', 'model.test_cfg.rcnn.nms.type=soft_nms'], 'soft_nms'),
        (['--cfg-options', 'test_dataloader.dataset.pipeline.1.interpolation=area'], "'area'"),
        (['--images', 'absent.png'], 'absent.png does not exist'),
        (['--prefix', 'backbone'], '--prefix'),
    ],
)
def test_what_cannot_be_exported_is_named(options, message, runs, tmp_path):
    assert message in refusal(
        'export', runs.detector, tmp_path / 'a.onnx', '--whole-model', *options
    )
    assert not snapshot(tmp_path)


def test_without_its_data_a_run_needs_images(runs, tmp_path, capsys):
    arguments = ('export', runs.segmenter, tmp_path / 'a.onnx', '--precision', 'int8')
    assert '--whole-model' in refusal(*arguments)
    away = runs.data.rename(runs.root / 'away')
    try:
        assert '--images' in refusal(*arguments, '--whole-model')
        command(*arguments, '--whole-model', '--images', away / 'images/val')
    finally:
        away.rename(runs.data)
    assert 'no score' in capsys.readouterr().out and (tmp_path / 'a.onnx').exists()


@pytest.mark.slow
def test_the_manuals_commands(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(runs.segmenter, 'work_dirs/cells')
    for arguments in commands('export.md', 'sh'):
        if 'work_dirs/cells' in arguments:
            command(*arguments)
    inputs = {file.name: open_session(file).get_inputs()[0] for file in tmp_path.glob('*.onnx')}
    ranks = {name: len(image.shape) for name, image in inputs.items()}
    assert ranks == {'cells.onnx': 3, 'cells-int8.onnx': 3, 'backbone.onnx': 4}


def test_the_manuals_programs_run_without_us(runs, tmp_path):
    shutil.copy(exported(runs, 'detector'), tmp_path / 'cells.onnx')
    Image.fromarray(IMAGES[0]).save(tmp_path / 'a.jpg', quality=95)
    start = f"""
import runpy, sys
sys.modules.update(dict.fromkeys(['swin_backbone', 'torch', 'mmengine']))
runpy.run_path({openvino_runtime.__file__!r})['openvino_core']()  # without its reports
"""
    report = "print(sorted(classes[i] for i in found['labels'][found['scores'] > 0.3]))\n"
    program = start + ''.join(block + report for block in blocks('export.md')[:2])
    lines = python('-c', program, cwd=tmp_path, env=dict(ORT_DISABLE_TELEMETRY=1)).splitlines()
    right = Predictor(runs.detector)(tmp_path / 'a.jpg').names
    assert right and lines.count(str(sorted(right))) == 2
