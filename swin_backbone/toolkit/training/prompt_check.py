"""Checking that a model which reads its classes as text can tell them apart."""

from __future__ import annotations

from typing import Any

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from ...errors import UsageError
from ..prediction.prompts import require_distinct


class PromptCheckHook(Hook):
    """Refuses classes that the prompt loses. mmdet would train on them, and never find them."""

    def before_run(self, runner: Runner) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        dataset = runner.train_dataloader.dataset
        if hasattr(model, 'get_tokens_and_prompts') and hasattr(dataset, 'get_data_info'):
            prompt = dataset.get_data_info(0).get('text')
            if isinstance(prompt, tuple):
                check_prompt(model, prompt)


def check_prompt(model: Any, classes: tuple[str, ...]) -> None:
    """Refuse a prompt that is too long, and names that the model reads as nothing or alike."""
    tokenizer, most = model.language_model.tokenizer, model.language_model.max_tokens
    _, caption, *_ = model.get_tokens_and_prompts(classes, True)
    length = len(tokenizer(caption).input_ids)
    if length > most:
        raise UsageError(
            f'the {len(classes)} classes make a prompt of {length} tokens, and the model reads '
            f'only {most}. Choose fewer with --classes, or shorten their names'
        )
    try:
        require_distinct(model, classes)
    except UsageError as error:
        raise UsageError(f'{error}. The classes are the prompt, so rename that class') from error
