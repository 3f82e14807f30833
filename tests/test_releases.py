"""Our two promises, against the code of each earlier release as git has it."""

import json
import shutil

import pytest
import torch

from swin_backbone import Predictor, checkpoint
from swin_backbone.toolkit.runs.opening import open_trained

from .folders import CLASSES, write_coco_and_masks
from .helpers import ROOT, command, python, refusal, small
from .releases import FORMATS, unpack
from .toolkit.data.samples import corners, deepen, edit
from .toolkit.runs.tiny import contents

CONFIGS = dict(detector='mask-rcnn_nuclei.py', segmenter='upernet_nuclei.py')
COMMANDS = """
import json, sys, swin_backbone.cli
from mmengine.visualization import Visualizer
assert swin_backbone.__file__.startswith(sys.argv[1])
for arguments in json.loads(sys.argv[2]):
    swin_backbone.cli.main(arguments)
    for kind in (Visualizer, *Visualizer.__subclasses__()):
        kind._instance_dict.clear()
"""


def training(task, root):
    """The options of a run of two steps."""
    options = ['train_cfg.max_iters=2', 'default_hooks.checkpoint.interval=1']
    options += ['train_dataloader.batch_size=2']
    if task == 'detector':
        options.append('model.test_cfg.rpn.max_per_img=20')
    classes = CLASSES if task == 'detector' else ['back', *CLASSES]
    return ['--data', root / 'data', '--classes', *classes, '--cfg-options', *options]


def predicting(root, out):
    return [root / 'data/images/val/0.png', '--score-thr', 0, '--out-dir', out]


def crowd(content):
    """Gives the last image 120 more squares."""
    first = dict(content['annotations'][0], image_id=content['images'][-1]['id'])
    boxes = [[x, y, 14, 14] for x in range(0, 48, 4) for y in range(0, 30, 3)]
    for number, box in enumerate(boxes, 100):
        outline = [sum(corners(*box), [])]
        content['annotations'].append(dict(first, id=number, bbox=box, segmentation=outline))


def recipe_training(version, root):
    """The command of a recipe's run. From version 3 on, one with masks has types of its own."""
    options = ['--weights', 'start.pth', '--task', 'boxes' if version == 2 else 'instances']
    options += ['--cfg-options', 'train_cfg.max_iters=30', 'default_hooks.checkpoint.interval=29']
    options += ['train_cfg.val_interval=30', 'model.train_cfg.rcnn.sampler.num=24']
    return ['train', '--data', root / 'deep', '--work-dir', 'recipe', *options]


def recipe_commands(version, root):
    """Writes deep, crowded images and small weights, and returns the commands that use them."""
    deepen(write_coco_and_masks(root / 'deep'), 'six bands')
    for split in ('train', 'val'):
        edit(root / f'deep/{split}.json', crowd)
    torch.save(small().state_dict(), root / 'start.pth')
    infer = ['infer', 'recipe', root / 'deep/images/val/0.png']
    return [
        recipe_training(version, root),
        [*infer, '--score-thr', 0, '--out-dir', 'then'],
        [*infer, '--out-dir', 'then-default'],
        ['test', 'recipe', '--work-dir', 'then'],
    ]


@pytest.fixture(scope='module', params=FORMATS, ids=lambda version: f'format {version}')
def version(request):
    return request.param


@pytest.fixture(scope='module')
def release(version, tmp_path_factory):
    """That release's files, with the runs, the predictions and the list of names that it made.

    They are made in one process, since its imports take longer than its work.
    """
    root = tmp_path_factory.mktemp('release')
    unpack(FORMATS[version], root)
    write_coco_and_masks(root / 'data')
    commands = []
    for task, name in CONFIGS.items():
        commands += [
            ['train', f'configs/demo/{name}', '--work-dir', task, *training(task, root)],
            ['infer', f'{task}/{name}', f'{task}/iter_2.pth', *predicting(root, f'{task}-found')],
        ]
    if version >= 2:  # the first with recipes
        commands += recipe_commands(version, root)
    listed = json.dumps([list(map(str, arguments)) for arguments in commands])
    output = python('-c', COMMANDS + SURFACE, root, listed, cwd=root, env=dict(PYTHONPATH=root))
    (root / 'surface.json').write_text(output.splitlines()[-1])
    return root


@pytest.fixture(params=CONFIGS)
def task(request, release, work, tmp_path, monkeypatch):
    """Leaves a copy of the release's run in `work`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(release / request.param, work)
    return request.param


def test_half_a_run_is_finished(task, version, release, work):
    theirs, half = (checkpoint.load(work / f'iter_{step}.pth') for step in (2, 1))
    (work / 'iter_2.pth').unlink()
    (work / 'last_checkpoint').write_text(str(release / task / 'iter_1.pth'))
    assert (work / 'swin-run.json').exists() == (version > 1)
    if version == 1:
        (work / 'best.pth').write_text('a copy that the user made')
    before = contents(work)
    faster = ('--cfg-options', 'optim_wrapper.optimizer.lr=0.5')
    assert 'optimizer.lr was' in refusal('train', work, '--resume', *faster)
    assert contents(work) == before

    # The command that began the run, or the config that it saved.
    first = [release / 'configs/demo' / CONFIGS[task], '--work-dir', work, *training(task, release)]
    command('train', *(first if task == 'detector' else [work / CONFIGS[task]]), '--resume')
    if version == 1:
        assert (work / 'earlier-1/best.pth').read_bytes() == before['best.pth']
    else:  # it is the run's own, and stays
        assert checkpoint.load(work / 'best.pth')['meta']['iter'] == 2
        assert not (work / 'earlier-1/best.pth').exists()
    whole = checkpoint.load(work / 'iter_2.pth')
    assert {int(state['step']) for state in whole['optimizer']['state'].values()} == {2}
    assert whole['optimizer']['param_groups'] == theirs['optimizer']['param_groups']
    key = 'backbone.stages.0.blocks.0.attn.w_msa.qkv.weight'
    assert 0 < (whole['state_dict'][key] - half['state_dict'][key]).abs().max() < 1e-3
    assert open_trained(work)[0].val_dataloader.dataset.ann_file.startswith(str(work))


def test_a_run_is_evaluated_and_used_and_stays_as_it_was(task, release, work, tmp_path, capsys):
    before = contents(work)
    command('test', work / CONFIGS[task], work / 'iter_2.pth')
    (scores,) = tmp_path.glob('work_dirs/*/*/*.json')
    logged = next(work.glob('*/vis_data/scalars.json')).read_text().splitlines()[-1]
    then, now = json.loads(logged), json.loads(scores.read_text())
    assert (names := then.keys() & {'mIoU', 'aAcc', 'coco/segm_mAP_50'})
    assert all(now[name] == pytest.approx(then[name], abs=0.05) for name in names)

    command('infer', work, *predicting(release, 'found'))
    files = release / f'{task}-found/0.json', tmp_path / 'found/0.json'
    then, now = (json.loads(file.read_text()) for file in files)
    assert then.keys() <= now.keys()
    listed = 'objects' if task == 'detector' else 'segments'
    assert then[listed][0].keys() <= now[listed][0].keys()
    for key in then[listed][0].keys() & {'label', 'box', 'score', 'pixels'}:
        assert now[listed][0][key] == pytest.approx(then[listed][0][key], rel=1e-2)
    assert contents(work) == before


@pytest.mark.parametrize('task', ['segmenter'], indirect=True)
def test_a_run_is_set_aside_whole(task, release, work):
    before = contents(work)
    command(
        'train', ROOT / 'configs/demo' / CONFIGS[task], '--work-dir', work, *training(task, release)
    )
    kept = contents(work / 'earlier-1')
    assert kept == {name: file for name, file in before.items() if not name.startswith('.')}
    best = 'best.pth' if 'best.pth' in kept else 'iter_2.pth'
    assert open_trained(work / 'earlier-1')[1] == str(work / 'earlier-1' / best)


def objects_in(folder):
    return json.loads((folder / '0.json').read_text())['objects']


def test_a_recipes_run_on_deep_crowded_images_predicts_evaluates_and_resumes(
    version, release, monkeypatch, capsys
):
    """Its config names our loader, our scaling, our preprocessor, our metric and our masks."""
    if version == 1:
        pytest.skip('that release has no recipes')
    monkeypatch.chdir(release)
    (saved,) = (file.read_text() for file in release.glob('recipe/*.py'))
    names = ['ScaleBands', 'for_mmdet.Det', 'for_mmdet.CocoMetric']
    if version >= 3:
        names += ['lazy_masks.LoadAnnotations', "mixed_precision = 'gpu'", "objects=[('square', "]
    assert [name for name in names if name not in saved] == []

    infer = ('infer', 'recipe', 'deep/images/val/0.png')
    command(*infer, '--score-thr', 0, '--out-dir', 'now')
    then, now = objects_in(release / 'then'), objects_in(release / 'now')
    assert len(then) == len(now) > 0
    for old, new in zip(then[:20], now):
        assert new['score'] == pytest.approx(old['score'], abs=1e-3)
        assert any(one['box'] == pytest.approx(old['box'], abs=0.1) for one in now)

    if version >= 3:  # from which on best.pth has a threshold
        chosen = checkpoint.load('recipe/best.pth')['meta']['validation']['score_thr']
        assert Predictor('recipe').score_thr == chosen != 0.3
    command(*infer, '--out-dir', 'now-default')
    assert len(objects_in(release / 'then-default')) == len(objects_in(release / 'now-default'))

    command('test', 'recipe', '--work-dir', 'now')
    then, now = (
        json.loads(next(release.glob(f'{when}/*/*.json')).read_text()) for when in ('then', 'now')
    )
    names = [name for name in then if name.startswith('coco/')]
    values = [now.get(f'{name}@1000', now[name]) for name in names]  # which had COCO's own key
    assert values == pytest.approx([then[name] for name in names], abs=2e-3)
    assert then['coco/bbox_mAP_50'] > 0

    theirs = checkpoint.load('recipe/iter_30.pth')['optimizer']['param_groups']
    # The command that began it, and the short one.
    for arguments in (recipe_training(version, release), ['train', 'recipe']):
        capsys.readouterr()
        command(*arguments, '--resume', 'recipe/iter_29.pth')
        output = capsys.readouterr().out
        assert 'Resuming after step 29' in output and 'differs' not in output
        assert checkpoint.load('recipe/iter_30.pth')['optimizer']['param_groups'] == theirs


SURFACE = """
import contextlib, inspect, io, json, pathlib, re, torch, swin_backbone
from swin_backbone import cli
def flags(name):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([name, '--help'])
    return re.findall(r'^  (--[\\w-]+)', text.getvalue(), re.MULTILINE)
arguments = inspect.signature(swin_backbone.SwinBackbone).parameters.values()
shape = dict(embed_dims=8, depths=[2, 1], num_heads=[1, 1], out_indices=[0, 1])
shape.update(use_abs_pos_embed=True)
models = [swin_backbone.SwinBackbone(**shape, version=version) for version in (1, 2)]
print(json.dumps([
    *(name for name in (*swin_backbone.__all__, 'accelerate', 'restore', 'Predictor')
      if getattr(swin_backbone, name, None)),
    *(f'{name} {flag}' for name in cli.COMMANDS for flag in flags(name)),
    *(f'{i if a.kind == a.POSITIONAL_OR_KEYWORD else "named"} {a.name}={a.default}'
      for i, a in enumerate(arguments)),
    *(f'{m.num_features} {[*m.state_dict()]} {[*dict(m.named_buffers())]}' for m in models),
    *(str(file) for glob in ('configs/*/*.py', 'tools/*.*') for file in pathlib.Path().glob(glob)),
]))
"""


def test_every_name_argument_flag_key_and_file_is_still_there(release, monkeypatch, capsys):
    then = json.loads((release / 'surface.json').read_text())
    monkeypatch.chdir(ROOT)
    exec(SURFACE, {})
    now = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert len(then) > 100 and not set(then) - set(now)
