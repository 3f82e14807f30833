"""`swin-backbone inspect` and `convert`."""

import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.registry import MODELS

from .. import peers
from ..checkpoint.loading import assert_same_weights, loaded, prefixed
from ..helpers import ROOT, SMALL, command, refusal, small


def pasted(capsys, *arguments):
    command('inspect', *arguments)
    text = capsys.readouterr().out
    return text, eval(f'dict(\n{text})')


@pytest.mark.parametrize(
    'options',
    [
        dict(),
        dict(
            window_size=(7, 7, 14, 7),
            mlp_ratio=2.6,
            qkv_bias=False,
            patch_norm=False,
            in_channels=1,
        ),
        dict(
            use_abs_pos_embed=True,
            pretrain_img_size=64,
            patch_size=2,
            strides=(2,) * 4,
            out_indices=(1, 2, 3),
        ),
        dict(version=2, window_size=(16, 16, 16, 8), pretrained_window_sizes=(12, 12, 12, 6)),
        dict(depths=(1, 3), out_indices=(0, 1)),
    ],
    ids=str,
)
def test_what_inspect_prints_builds_the_same_model(options, save, capsys):
    source = small(**options)
    _, config = pasted(capsys, save(prefixed('backbone.', source.state_dict())))
    assert config['backbone'].pop('_delete_')
    model = MODELS.build(config['backbone'])
    model.init_weights()
    assert_same_weights(model, source)
    maps = source(torch.randn(1, options.get('in_channels', 3), 32, 32))
    assert config['neck']['in_channels'] == [x.shape[1] for x in maps]


def test_inspect_does_not_guess_v2s_window(save, capsys):
    text, config = pasted(capsys, save(peers.timm(version=2).model.state_dict()))
    assert 'timm layout' in text and '# window_size: the file does not reveal it' in text
    assert 'window_size' not in config['backbone'] and config['backbone']['version'] == 2


def test_inspect_lists_a_configs_stages(capsys):
    pytest.importorskip('mmdet')
    command('inspect', ROOT / 'configs/mmdet/mask-rcnn_swin-t_1x_coco.py', '--size', 224, 224)
    rows = [' '.join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert 'stem 96 x 56 x 56 4,896 0.01' in rows and 'all 27,520,698 4.49' in rows
    assert any(row.startswith('stage 3 768 x 7 x 7') for row in rows)
    assert 'applies to a checkpoint' in refusal('inspect', 'a.py', '--prefix', 'backbone')


@pytest.mark.parametrize('toolbox', ['mmdet', 'mmseg'])
def test_stock_loads_a_converted_file_whole(toolbox, save, tmp_path):
    kind = pytest.importorskip(f'{toolbox}.models.backbones').SwinTransformer
    source, out = save(peers.torchvision().model.state_dict()), str(tmp_path / 'converted.pth')
    command('convert', source, out)
    theirs = kind(**SMALL, window_size=4, init_cfg=ConfigDict(type='Pretrained', checkpoint=out))
    theirs.init_weights()
    assert_same_weights(theirs, loaded(source, window_size=4))
    assert torch.load(out)['state_dict'].keys() == prefixed('backbone.', theirs.state_dict()).keys()


@pytest.mark.parametrize('suffix', ['.pth', '.safetensors'])
@pytest.mark.parametrize('family', ['timm', 'torchvision'])
def test_a_converted_v2_file_loads_and_reveals_as_much(family, suffix, save, tmp_path, capsys):
    source, out = (
        save(getattr(peers, family)(version=2).model.state_dict()),
        tmp_path / f'out{suffix}',
    )
    command('convert', source, out)
    assert_same_weights(*(loaded(file, version=2, window_size=4) for file in (out, source)))
    capsys.readouterr()
    assert pasted(capsys, out)[1]['backbone'].get('window_size') == (
        4 if family == 'torchvision' else None
    )


def test_convert_loses_nothing_on_bad_input(save, tmp_path):
    state = small().state_dict()
    good = save(state)
    del state['stages.1.blocks.1.norm1.weight']
    assert 'lacks stages.1.blocks.1.norm1.weight' in refusal(
        'convert', save(state, 'broken.pth'), good
    )
    assert 'is the input' in refusal('convert', good, good)
    assert '.pth or .safetensors' in refusal('convert', good, tmp_path / 'out.onnx')
    assert_same_weights(loaded(good), small())
