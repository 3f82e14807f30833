"""Every family that the manual names, from `train --data` to `Predictor`, by mmdet's own config."""

import json

import pytest
from mmengine.config import Config

from swin_backbone import Predictor
from swin_backbone.toolkit.config.lookup import dicts_in
from swin_backbone.toolkit.config.text import to_text

from ...folders import CLASSES, SIZE
from ...helpers import command, refusal
from ...openmmlab.models import narrow
from ...openmmlab.test_drop_in import FAMILIES, SHIPPED, tiny_bert  # noqa: F401
from ..data.samples import edit

DINO = 'mmdet/dino/dino-5scale_swin-l_8xb2-12e_coco'
GROUNDING_DINO = 'mmdet/grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco'
NAMES = [one if isinstance(one, str) else one.values[0] for one in FAMILIES]
NAMES += [
    'mmdet/mask2former/mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco-panoptic',
    'mmdet/mm_grounding_dino/grounding_dino_swin-t_pretrain_obj365',
]
ON_IMAGES = [name for name in NAMES if '_vis/' not in name]  # that one learns from videos
QUICK = 'mmdet/swin/retinanet_swin-t-p4-w7_fpn_1x_coco'
ONCE = ('--epochs', 1, '--batch', 4)
_DEPTHS = ('num_layers', 'num_blocks', 'stacked_convs', 'num_dyhead_blocks')

pytestmark = pytest.mark.usefixtures('in_a_scratch_folder')


@pytest.fixture
def shipped(tmp_path, request):
    def write(name, **model):
        """A toolbox's config with a narrow model, which downloads nothing."""
        toolbox, _, path = name.partition('/')
        cfg = narrow(Config.fromfile(SHIPPED[toolbox] / f'{path}.py', import_custom_modules=False))
        cfg.load_from, cfg.randomness = None, dict(seed=0)
        cfg.model.update(model)
        for part in dicts_in(list(cfg.values())):
            part.pop('pretrained', None)
            if 'Pretrained' in str(part.get('init_cfg')):
                part['init_cfg'] = None
            if 'num_workers' in part:
                part.update(num_workers=0, persistent_workers=False)
            if part.get('type') == 'RandomSampler':
                part['num'] = 16
            if part.get('type') == 'RepeatDataset':
                part['times'] = 1
            for key in ('name', 'lang_model_name'):
                if part.get(key) == 'bert-base-uncased':
                    part[key] = request.getfixturevalue('tiny_bert')
        for part in dicts_in(cfg.model):
            part.update({key: 2 for key in _DEPTHS if part.get(key)})
        for part in dicts_in([cfg.model.get('test_cfg'), cfg.model.get('train_cfg')]):
            part.update({key: 20 for key in ('max_per_img', 'max_per_image') if key in part})
            if 'score_thr' in part:
                part['score_thr'] = 0
        file = tmp_path / 'family.py'
        file.write_text(to_text(cfg.to_dict()))
        return file

    return write


@pytest.mark.parametrize(
    'name',
    [one if one == QUICK else pytest.param(one, marks=pytest.mark.slow) for one in ON_IMAGES],
    ids=lambda name: name.rpartition('/')[2][:32],
)
def test_a_family_trains_tests_and_predicts(name, shipped, folder, work, tmp_path, capsys):
    is_segmenter = name.startswith('mmseg')
    classes = ['background', *CLASSES] if is_segmenter else CLASSES
    data = ('--data', folder, '--classes', *classes)
    command('train', shipped(name), *data, '--size', 64, *ONCE, '--work-dir', work)
    command('test', work)
    said = capsys.readouterr().out
    assert 'Trained for' in said and 'Metrics of' in said and 'px wide' not in said
    assert ('mIoU' if is_segmenter else 'bbox_mAP') in said.split('Metrics of')[1]

    image = folder / 'images/val/0.png'
    every_score = () if is_segmenter else ('--score-thr', 0)
    command('infer', work, image, '--out-dir', tmp_path / 'out', *every_score)
    written = json.loads((tmp_path / 'out/0.json').read_text())
    found = (Predictor(work) if is_segmenter else Predictor(work, score_thr=0))(image)
    assert list(found.classes) == classes
    if is_segmenter:
        assert found.label_map.shape == SIZE[::-1]
    else:
        assert len(written['objects']) == len(found.boxes)
        # MaskFormer first learns to leave every mask empty, and an empty mask scores 0.
        assert len(found.boxes) or '/maskformer/' in name


@pytest.mark.slow
def test_dino_trains_on_images_with_fewer_positions_than_queries(shipped, folder, work, capsys):
    config = shipped(DINO, num_queries=400)  # 64 x 48 px have 257
    command('train', config, '--data', folder, '--size', 64, *ONCE, '--work-dir', work)
    assert 'padded to 80 px' in capsys.readouterr().out
    found = Predictor(work, score_thr=0)(folder / 'images/val/0.png')
    assert len(found.boxes) and (found.boxes[:, 2:] <= SIZE).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    'names, message',
    [
        (['cat (old)', 'Cat (young)'], "reads both 'cat (old)' and 'Cat (young)'"),
        (['cat', '(other)'], "cannot read '(other)' in the prompt"),
        (['cat', 'dog ' * 299 + 'dog'], 'the model reads only 256'),
    ],
    ids=['equal', 'empty', 'long'],
)
def test_classes_that_the_prompt_would_lose_are_refused(names, message, shipped, folder, work):
    categories = [dict(id=number, name=name) for number, name in enumerate(names, 1)]
    for split in ('train', 'val'):
        edit(folder / f'{split}.json', lambda content: content.update(categories=categories))
    flags = ('--data', folder, '--size', 64, *ONCE, '--work-dir', work)
    assert message in refusal('train', shipped(GROUNDING_DINO), *flags)
