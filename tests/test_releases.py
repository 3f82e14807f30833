"""Our two promises, against the code of each earlier release as git has it."""

import json
import subprocess

import pytest

from swin_backbone import checkpoint

from .folders import CLASSES
from .helpers import ROOT, command, python

RELEASES = ['c6b8cc7']


@pytest.fixture(scope='module', params=RELEASES)
def release(request, tmp_path_factory):
    """Runs Python on that release's code."""
    root = tmp_path_factory.mktemp('release')
    archive = subprocess.run(['git', '-C', ROOT, 'archive', request.param], capture_output=True)
    if archive.returncode:
        pytest.skip(f'this copy lacks the history of {request.param}')
    subprocess.run(['tar', '-x', '-C', root], input=archive.stdout, check=True)

    def run(*arguments):
        return python(*arguments, cwd=root, env=dict(PYTHONPATH=root))

    assert (
        run('-c', 'import swin_backbone as s; print(s.__file__)').split()[-1].startswith(str(root))
    )
    return run


@pytest.mark.parametrize(
    'name, classes, score',
    [
        ('mask-rcnn_nuclei', CLASSES, 'coco/segm_mAP'),
        ('upernet_nuclei', ['back', *CLASSES], 'mIoU'),
    ],
)
def test_half_a_run_is_finished_scored_and_used(
    name, classes, score, release, folder, work, capsys
):
    options = ['train_cfg.max_iters=4', 'default_hooks.checkpoint.interval=2']
    options += ['model.test_cfg.rpn.max_per_img=20'] * (score != 'mIoU')
    options = [
        '--data',
        folder,
        '--classes',
        *classes,
        '--work-dir',
        work,
        '--cfg-options',
        *options,
    ]
    release('-m', 'swin_backbone', 'train', f'configs/demo/{name}.py', *options)
    config, image = work / f'{name}.py', folder / 'images/val/0.png'
    theirs = (work / 'iter_4.pth').rename(work.parent / 'theirs.pth')
    (work / 'last_checkpoint').write_text(str(work / 'iter_2.pth'))
    half = checkpoint.load(work / 'iter_2.pth')

    # The command that began the run, or the config that it saved.
    again = [config] if score == 'mIoU' else [ROOT / f'configs/demo/{name}.py', *options]
    command('train', *again, '--resume')
    whole = checkpoint.load(work / 'iter_4.pth')
    assert {int(state['step']) for state in whole['optimizer']['state'].values()} == {4}
    assert (
        whole['optimizer']['param_groups'] == checkpoint.load(theirs)['optimizer']['param_groups']
    )
    key = 'backbone.stages.0.blocks.0.attn.w_msa.qkv.weight'
    assert 0 < (whole['state_dict'][key] - half['state_dict'][key]).abs().max() < 1e-3

    capsys.readouterr()
    command('test', config, theirs)
    assert score in capsys.readouterr().out
    options = (config, theirs, image, '--score-thr', 0, '--out-dir')
    release('-m', 'swin_backbone', 'infer', *options, work.parent / 'then')
    command('infer', *options, work.parent / 'now')
    then, now = (json.loads((work.parent / w / '0.json').read_text()) for w in ('then', 'now'))
    assert then.keys() <= now.keys()
    listed = 'segments' if score == 'mIoU' else 'objects'
    assert then[listed][0].keys() <= now[listed][0].keys()
    for key in then[listed][0].keys() & {'label', 'box', 'score', 'pixels'}:
        assert now[listed][0][key] == pytest.approx(then[listed][0][key], rel=1e-2)


SURFACE = """
import contextlib, inspect, io, json, pathlib, re, torch, swin_backbone
from swin_backbone import cli
def flags(name):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([name, '--help'])
    return re.findall(r'^  (--[\\w-]+)', text.getvalue(), re.MULTILINE)
arguments = inspect.signature(swin_backbone.SwinBackbone).parameters.values()
shape = dict(embed_dims=8, depths=[2, 1], num_heads=[1, 1], out_indices=[0, 1], use_abs_pos_embed=True)
models = [swin_backbone.SwinBackbone(**shape, version=version) for version in (1, 2)]
print(json.dumps([
    *swin_backbone.__all__,
    *(f'{name} {flag}' for name in cli.COMMANDS for flag in flags(name)),
    *(f'{i if a.kind == a.POSITIONAL_OR_KEYWORD else "named"} {a.name}={a.default}' for i, a in enumerate(arguments)),
    *(f'{m.num_features} {[*m.state_dict()]} {[*dict(m.named_buffers())]}' for m in models),
    *(str(file) for pattern in ('configs/*/*.py', 'tools/*.*') for file in pathlib.Path().glob(pattern)),
]))
"""


def test_every_name_argument_flag_key_and_file_is_still_there(release):
    then = json.loads(release('-c', SURFACE).splitlines()[-1])
    now = json.loads(python('-c', SURFACE, cwd=ROOT).splitlines()[-1])
    assert len(then) > 100 and not set(then) - set(now)
