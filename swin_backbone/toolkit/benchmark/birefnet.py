"""BiRefNet-lite, from a clone of its repository. Its authors publish no package."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from ...errors import UsageError

# It imports these for training and for other backbones.
_UNUSED = ('kornia', 'kornia.filters', 'dataset', 'models.backbones.dino_v3')
_LITE = dict(bb='swin_v1_t', lateral_channels_in_collection=[1536, 768, 384, 192])


def lite(folder: Path) -> nn.Module:
    """The model with random weights. This runs the code in `folder`."""
    if not (folder / 'models/birefnet.py').exists():
        raise UsageError(f'{folder} is not a clone of github.com/ZhengPeng7/BiRefNet')
    with mock.patch.object(sys, 'path', [str(folder), *sys.path]):
        sys.modules.update({name: mock.MagicMock() for name in _UNUSED})
        try:
            config: Any = importlib.import_module('config')
            settings = config.Config()
            vars(settings).update(_LITE, cxt=[192, 384, 768])
            config.Config = lambda: settings
            model = importlib.import_module('models.birefnet').BiRefNet(bb_pretrained=False)
        finally:
            for name in (*_UNUSED, 'config'):
                sys.modules.pop(name, None)
    with torch.no_grad():  # its offsets start at zero, which no trained model has
        for name, weight in model.named_parameters():
            if 'offset_conv.weight' in name:
                weight.normal_(std=weight[0].numel() ** -0.5)
    return model
