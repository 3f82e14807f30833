"""No command replaces what a person has changed, or leaves labels beside other images."""

import json
import os
import shutil
import signal
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.overwriting import output_file, output_folder
from swin_backbone.toolkit.prediction.model import TrainedModel

from ...helpers import command, refusal, small, start
from .scenes import scene, snapshot

LABELS = 'coco/annotations/instances_default.json'


def photos(folder, seeds, size=(64, 48)):
    folder.mkdir(parents=True)
    for name, seed in enumerate(seeds):
        Image.fromarray(scene(seed, size)[0]).save(folder / f'{name}.png')
    return folder


def change(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open('ab') as stream:
        stream.write(b' ')


def labelled_sizes(out):
    """Each image's size in the data set, which must be what its labels say, with no image over."""
    listed = json.loads((out / LABELS).read_text())['images']
    root = out / 'coco/images/default'
    sizes = {f.relative_to(root).as_posix(): Image.open(f).size for f in root.rglob('*.png')}
    assert sizes == {one['file_name']: (one['width'], one['height']) for one in listed}
    return list(sizes.values())


def before_image(monkeypatch, name, act):
    read = TrainedModel.read

    def acting(self, image):
        if image.name == name:
            act()
        return read(self, image)

    monkeypatch.setattr(TrainedModel, 'read', acting)


@pytest.mark.parametrize(
    'file',
    [LABELS, 'coco/images/default/0.json', 'results.coco.json', '0.json', '1.png', '0.mask.png'],
)
def test_a_changed_or_added_file_stops_infer_before_it_writes(file, runs, tmp_path, work):
    arguments = ('infer', runs.detector, photos(tmp_path / 'a', [1, 2]), '--out-dir', work)
    command(*arguments, '--coco')
    change(work / file)
    before = snapshot(work)
    assert f'{work / file} was changed' in refusal(*arguments, '--coco')
    assert snapshot(work) == before
    (work / file).unlink()  # as the message says
    command(*arguments, '--coco')


def test_labels_that_are_corrected_while_infer_runs_stay(runs, tmp_path, work, monkeypatch):
    arguments = ('infer', runs.detector, photos(tmp_path / 'a', [1, 2]), '--out-dir', work)
    command(*arguments, '--coco')
    before_image(monkeypatch, '1.png', lambda: (work / LABELS).write_text('corrected'))
    assert 'was changed' in refusal(*arguments, '--coco')
    command(*arguments)  # which leaves the data set alone
    assert (work / LABELS).read_text() == 'corrected'


def test_fewer_photos_leave_no_stale_image_or_label(runs, tmp_path, work):
    command('infer', runs.detector, photos(tmp_path / 'a', [1, 2, 3]), '--out-dir', work, '--coco')
    moved = work.rename(tmp_path / 'moved')
    (moved / 'coco/.DS_Store').write_text('looked at')
    fewer = photos(tmp_path / 'b', [4], (60, 40))
    command('infer', runs.detector, fewer, '--out-dir', moved, '--coco')
    assert labelled_sizes(moved) == [(60, 40)]
    command('infer', runs.segmenter, tmp_path / 'a', '--out-dir', moved, '--features')
    assert not (moved / 'results.coco.json').exists()
    command('infer', runs.detector, fewer, '--out-dir', moved)
    assert {file.name for file in moved.glob('0.*')} == {'0.png', '0.json'}


def test_ctrl_c_leaves_the_old_data_set(runs, tmp_path, work, monkeypatch):
    command('infer', runs.detector, photos(tmp_path / 'a', [1, 2]), '--out-dir', work, '--coco')
    before, others = snapshot(work / 'coco'), photos(tmp_path / 'b', [3, 4], (60, 40))
    before_image(monkeypatch, '1.png', lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(SystemExit, match='130'):
        command('infer', runs.detector, others, '--out-dir', work, '--coco')
    assert snapshot(work / 'coco') == before and not (work / 'results.coco.json').exists()
    assert not list(work.glob('.partial*'))


KILLED = """
import itertools, os, signal, sys
from pathlib import Path
from swin_backbone.toolkit.overwriting import output_file, output_folder

def write(root, text):
    with output_folder(root / 'set') as folder:
        for name in ('image', 'labels'):
            (folder / name).write_text(text)
    with output_file(root / 'file') as file:
        file.write_text(text)

for last in itertools.count():
    root, calls = Path(sys.argv[1], str(last)), itertools.count()
    write(root, 'old')
    if not os.fork():
        def kill(event, _):
            if event in ('open', 'os.rename', 'os.remove', 'os.rmdir') and next(calls) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        write(root, 'new')
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
"""


@pytest.mark.skipif(not hasattr(os, 'fork'), reason='needs fork')
def test_a_kill_at_any_moment_mixes_nothing_and_blocks_nothing(tmp_path):
    process = start(sys.executable, '-c', KILLED, tmp_path)
    assert process.communicate()[0] == '' and len(list(tmp_path.iterdir())) > 20
    for root in tmp_path.iterdir():
        with pytest.raises(KeyboardInterrupt), output_folder(root / 'set'):
            raise KeyboardInterrupt
        texts = [file.read_text() for file in (root / 'set').iterdir()]
        assert texts in (['old', 'old'], ['new', 'new'])
        with output_folder(root / 'set'), output_file(root / 'file') as file:
            file.write_text('newer')


def test_two_commands_do_not_write_one_data_set(tmp_path):
    with output_folder(tmp_path / 'set'), pytest.raises(UsageError, match='another command'):
        output_folder(tmp_path / 'set').__enter__()


def test_infer_does_not_take_its_own_pictures_as_inputs(runs, tmp_path):
    folder = photos(tmp_path / 'photos', [1, 2])
    photos(folder / 'out/mine', [3])
    for out in ('out', 'out', 'other'):
        command('infer', runs.detector, folder, '--out-dir', folder / out, '--coco', '--features')
        assert len(labelled_sizes(folder / out)) == 3
    command('infer', runs.detector, folder / 'out/coco', '--out-dir', tmp_path / 'again', '--coco')
    arguments = (folder / 'out/coco/images', '--out-dir', folder / 'out', '--coco')
    assert 'which --coco replaces' in refusal('infer', runs.detector, *arguments)


def exhaust_torch():
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_numpy():
    np.empty(2**60, np.uint8)


def exhaust_opencv():
    import cv2

    cv2.resize(np.zeros((2, 2, 4)), (2**28, 2**28))


@pytest.mark.parametrize('exhaust', [exhaust_torch, exhaust_numpy, exhaust_opencv])
def test_an_image_that_runs_out_of_memory_is_listed(exhaust, runs, tmp_path, work, monkeypatch):
    before_image(monkeypatch, '1.png', exhaust)
    folder = photos(tmp_path / 'a', [1, 2, 3])
    message = refusal('infer', runs.detector, folder, '--out-dir', work, '--coco')
    assert '1 of 3' in message and '1.png ran out of memory' in message and '--tile' in message
    assert len(labelled_sizes(work)) == 2


@pytest.mark.parametrize(
    'kind, flag, name, pattern',
    [
        ('detector', '--out', 'a.pkl', 'a.pkl'),
        ('detector', '--show-dir', 'shown', 'shown/100.png'),
        ('segmenter', '--out', 'maps', 'maps/100.png'),
        ('segmenter', '--show-dir', 'shown', 'shown/*/*/*100*.png'),
    ],
)
def test_test_replaces_only_its_own_outputs(kind, flag, name, pattern, runs, tmp_path, work):
    arguments = ('test', getattr(runs, kind), '--work-dir', work, flag, tmp_path / name)
    command(*arguments)
    command(*arguments)
    (file,) = tmp_path.glob(pattern)
    change(file)
    before = file.read_bytes()
    assert f'{file} was changed' in refusal(*arguments) and file.read_bytes() == before


def test_the_other_commands_replace_only_their_own_outputs(runs, save, tmp_path):
    source, out = save(small().state_dict()), tmp_path / 'out.pth'
    command('convert', source, out)
    command('convert', source, out)
    best = shutil.copy(runs.detector / 'best.pth', tmp_path)
    change(out), change(onnx := tmp_path / 'edited.onnx')
    change(tmp_path / 'benchmark.json'), change(tmp_path / 'predictions.png')
    before = snapshot(tmp_path)
    for arguments in [
        ('convert', source, out),
        ('convert', source, best),
        ('benchmark', '--out', tmp_path),
        ('demo', '--work-dir', tmp_path),
        ('export', runs.detector, onnx),
        ('export', runs.detector, onnx, '--whole-model'),
    ]:
        assert 'is not overwritten' in refusal(*arguments)
    assert snapshot(tmp_path) == before
