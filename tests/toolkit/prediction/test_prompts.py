"""Models that read their classes as text: Grounding DINO and GLIP."""

import copy
import json

import numpy as np
import pytest
from mmdet.apis import inference_detector, init_detector
from PIL import Image

from swin_backbone.errors import UsageError
from swin_backbone.toolkit.prediction import Predictor
from swin_backbone.toolkit.prediction.prompts import parse_prompt

from ...helpers import command, refusal
from ...openmmlab.models import build
from ...openmmlab.test_drop_in import family, tiny_bert  # noqa: F401
from .scenes import scene

GROUNDING_DINO = 'mmdet/grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco'
GLIP = 'mmdet/glip/glip_atss_swin-t_a_fpn_dyhead_16xb2_ms-2x_funtune_coco'


@pytest.mark.parametrize(
    'prompt, phrases',
    [
        ('cat, red car', ('cat', 'red car')),
        ('cat . 3.5 mm jack .', ('cat', '3.5 mm jack')),
        (['a cat, asleep'], ('a cat, asleep',)),
    ],
)
def test_a_string_is_split_and_a_list_is_not(prompt, phrases):
    assert parse_prompt(prompt) == phrases


@pytest.mark.parametrize('prompt', ['', ' . ', [], ['cat', ''], [1]])
def test_an_empty_prompt_is_refused(prompt):
    with pytest.raises(UsageError, match='names what to find'):
        parse_prompt(prompt)


def test_a_model_that_reads_no_text_refuses_a_prompt(runs, work):
    arguments = (runs.detector, runs.images, '--out-dir', work, '--prompt', 'disc')
    assert 'a model that reads text' in refusal('infer', *arguments)


@pytest.mark.slow
@pytest.mark.parametrize('name', [GROUNDING_DINO, GLIP], ids=['Grounding DINO', 'GLIP'])
def test_the_classes_are_the_prompt_unless_another_is_given(name, request, save, tmp_path, work):
    cfg = family(name, request)
    cfg.test_dataloader.dataset.pipeline[1].scale = (160, 128)
    cfg.model.language_model.max_tokens = 16
    cfg.model.test_cfg.update(max_per_img=10, score_thr=0)
    meta = dict(dataset_meta=dict(classes=['cat', 'dog']))
    weights = save(dict(state_dict=build(copy.deepcopy(cfg)).state_dict(), meta=meta))
    cfg.dump(config := str(tmp_path / 'config.py'))
    Image.fromarray(scene(0, (100, 80))[0]).save(image := tmp_path / 'a.png')

    for flags, classes in [
        ((), ('cat', 'dog')),
        (('--prompt', 'bird, dog cat'), ('bird', 'dog cat')),
    ]:
        command('infer', config, weights, image, '--out-dir', work, '--score-thr', 0, *flags)
        objects = json.loads((work / 'a.json').read_text())['objects']
        model = init_detector(config, weights, palette='random', device='cpu')
        right = inference_detector(model, str(image), text_prompt=classes, custom_entities=True)
        right = right.pred_instances
        assert [one['name'] for one in objects] == right.label_names != []
        assert [one['score'] for one in objects] == pytest.approx(right.scores.tolist(), rel=1e-3)

    long = [f'{a} {b}' for a in ('cat', 'dog', 'bird') for b in ('cat', 'dog')]
    for prompt, cause in [(long, 'chunked_size'), ('cat, Cat', 'apart'), ('猫', 'cannot read')]:
        with pytest.raises(UsageError, match=cause):
            Predictor(config, weights, prompt=prompt)
    options = dict(score_thr=0, batch_size=2, cfg_options={'model.test_cfg.chunked_size': 3})
    for found in Predictor(config, weights, prompt=long, **options)([image, image]):
        assert found.classes == tuple(long) and set(np.unique(found.labels // 3)) == {0, 1}
