"""No command loses a file: the user's, or an earlier run's."""

import json
import shutil

import pytest

from swin_backbone import checkpoint
from swin_backbone.errors import UsageError
from swin_backbone.toolkit.runs.opening import load_config, open_trained
from swin_backbone.toolkit.runs.outputs import check_outputs

from ...helpers import command, refusal
from .probes import using
from .tiny import contents, write_tiny

BRIEFLY = ('--cfg-options', 'train_cfg.max_iters=2')


def test_training_in_the_data_folder_leaves_labels_and_config_alone(folder):
    (folder / 'annotations').mkdir()
    for split in ('train', 'val'):
        (folder / f'{split}.json').rename(folder / f'annotations/{split}.json')
    (folder / 'annotations/notes.txt').write_text('my notes')
    file = write_tiny(folder, folder)
    before = contents(folder)
    for _ in range(2):
        command('train', file, '--data', folder, '--work-dir', folder, *BRIEFLY)
        assert before.items() <= contents(folder).items()
    assert open_trained(folder)[0].filename == str(folder / 'tiny config-2.py')


def test_an_earlier_run_is_set_aside_whole_and_still_opens(finished, tiny, data, capsys):
    before = contents(finished)
    (finished / 'notes.txt').write_text('mine')
    command('train', tiny(), '--data', data, '--work-dir', finished, *BRIEFLY)
    assert "Set aside in 'work dir/earlier-1': the earlier run" in capsys.readouterr().out
    assert contents(finished / 'earlier-1') == before
    assert [file.name for file in finished.glob('iter_*')] == ['iter_2.pth']
    assert (finished / 'notes.txt').read_text() == 'mine'

    cfg, weights = open_trained(finished / 'earlier-1')
    assert weights == str(finished / 'earlier-1/best.pth') and cfg.train_cfg.max_iters == 4
    assert cfg.train_dataloader.dataset.ann_file.startswith(str(finished / 'earlier-1'))


def test_a_run_can_start_from_its_own_config_and_weights(finished):
    weights = (finished / 'iter_4.pth').read_bytes()
    command('train', finished, *BRIEFLY, 'load_from=work dir/iter_4.pth')
    cfg = load_config(str(finished))
    assert cfg.load_from == str(finished / 'earlier-1/iter_4.pth')
    assert (finished / 'earlier-1/iter_4.pth').read_bytes() == weights
    assert cfg.train_dataloader.dataset.ann_file == str(finished / 'annotations/train.txt')
    assert contents(finished / 'annotations') == contents(finished / 'earlier-1/annotations') != {}


def test_a_run_made_from_another_does_not_depend_on_it(finished, tmp_path):
    before = contents(finished)
    command('train', finished, '--work-dir', 'second', *BRIEFLY)
    assert contents(finished) == before
    shutil.rmtree(finished)
    command('test', 'second')


@pytest.mark.parametrize(
    'options',
    [
        ['--data', 'nowhere'],
        ['--cfg-options', 'model.backbone.embed_dims=0'],
        ['--cfg-options', 'model.backbone.pretrained=absent.pth'],
    ],
    ids=['data', 'model', 'weights'],
)
def test_a_run_that_cannot_start_changes_nothing(options, finished, tiny, data):
    before = contents(finished)
    given = () if '--data' in options else ('--data', data)
    refusal('train', tiny(), *given, '--work-dir', finished, *options)
    assert contents(finished) == before


def test_a_second_live_run_is_refused(tiny, work, tmp_path):
    command('train', tiny(using(('Intrude', {}))), '--work-dir', work)
    assert f'another run is training in {work}' in (tmp_path / 'refusal').read_text()
    assert checkpoint.load(work / 'iter_4.pth')['meta']['iter'] == 4


@pytest.mark.parametrize(
    'options',
    [['--tta'], ['--data', 'my data'], ['--cfg-options', 'test_evaluator.iou_metrics=mDice']],
    ids=str,
)
def test_scoring_leaves_the_run_as_it_was(options, finished, folder, tmp_path):
    before = contents(finished)
    command('test', finished / 'tiny config.py', finished / 'iter_4.pth', *options)
    assert contents(finished) == before
    (scores,) = tmp_path.glob('work_dirs/work dir_test/*/*.json')
    assert json.loads(scores.read_text())['aAcc'] > 0


def test_scoring_writes_no_config_over_the_users(finished, tiny, tmp_path):
    before = tiny().read_text()
    command('test', tiny(), finished / 'iter_4.pth', '--work-dir', tmp_path)
    assert (tmp_path / 'tiny config.py').read_text() == before


@pytest.mark.parametrize('place', ['labels/val', 'images/val', 'labels/train'])
def test_predictions_are_not_written_over_the_data(place, finished, folder, tmp_path):
    before, file = contents(folder), write_tiny(tmp_path, folder)
    assert 'overwritten' in refusal('test', file, finished / 'best.pth', '--out', folder / place)
    assert contents(folder) == before


def test_the_guard_of_outputs_knows_links_and_a_runs_files(finished, tmp_path):
    (tmp_path / 'photo.png').touch()
    (tmp_path / 'link.png').symlink_to('photo.png')
    check_outputs([finished / 'model.onnx'], [tmp_path / 'photo.png'])
    for output in (tmp_path / 'link.png', finished / 'curves.png', finished / 'annotations/new'):
        with pytest.raises(UsageError, match=output.name):
            check_outputs([output], [tmp_path / 'photo.png'])


def test_a_work_dir_that_the_user_wrote_into_the_saved_config_is_used(finished, original):
    file = finished / 'tiny config.py'
    assert load_config(str(file)).work_dir == str(finished)
    file.write_text(file.read_text().replace(f'work_dir = {str(original)!r}', "work_dir = 'new'"))
    assert load_config(str(file)).work_dir == 'new'
