"""Giving a model that reads its classes as text, such as Grounding DINO, those of `--data`."""

from __future__ import annotations

from mmengine.config import Config, ConfigDict

from ...errors import UsageError, require
from .lookup import dicts_of_type, is_text_prompted, type_name

_PROMPT_KEYS = ('text', 'custom_entities')
_DEFAULT_META_KEYS = (  # of mmdet's PackDetInputs
    *('img_id', 'img_path', 'ori_shape', 'img_shape'),
    *('scale_factor', 'flip', 'flip_direction'),
)
_PROMPT_SAMPLER = 'RandomSamplingNegPos'  # it reads the label map that only ODVGDataset has


def require_language_model(cfg: Config) -> None:
    """Refuse a text-prompted model where mmdet's BERT would fail at its first step."""
    if not is_text_prompted(cfg) or not dicts_of_type(cfg.model, 'BertModel'):
        return
    transformers = require('transformers', f'The config {cfg.filename}')
    if not hasattr(transformers.PreTrainedTokenizerBase, 'batch_encode_plus'):
        raise UsageError(
            f"mmdet's BERT, in {cfg.filename}, does not work with transformers "
            f'{transformers.__version__}. Run: pip install "transformers<5"'
        )


def prompt_with_classes(loaded: ConfigDict, dataset: ConfigDict) -> None:
    """Make the classes each image's prompt. `loaded` is `dataset` with any wrappers around it."""
    dataset.return_classes = True
    dataset.metainfo['classes'] = tuple(dataset.metainfo['classes'])  # the model hashes them
    pipeline = dataset.pipeline
    pipeline[:] = [one for one in pipeline if type_name(one) != _PROMPT_SAMPLER]
    for packing in dicts_of_type(loaded, 'PackDetInputs'):
        keys = tuple(packing.get('meta_keys', _DEFAULT_META_KEYS))
        packing['meta_keys'] = (*keys, *(key for key in _PROMPT_KEYS if key not in keys))
