"""Checking that a model which reads its classes as text can tell them apart."""

from __future__ import annotations

from typing import Any

from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from ... import log
from ...errors import UsageError
from ..wording import short_list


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
    """Refuse a prompt that is too long, and names that are empty or equal as the model reads them.

    It reads no underscores and nothing in brackets, and its tokenizer may ignore case.
    """
    tokenizer, most = model.language_model.tokenizer, model.language_model.max_tokens
    _, caption, _, texts = model.get_tokens_and_prompts(classes, True)
    length = len(tokenizer(caption).input_ids)
    if length > most:
        raise UsageError(
            f'the {len(classes)} classes make a prompt of {length} tokens, and the model reads '
            f'only {most}. Choose fewer with --classes, or shorten their names'
        )
    names_by_tokens: dict[tuple[str, ...], str] = {}
    unknown = []
    for name, text in zip(classes, texts):
        tokens = tuple(tokenizer.tokenize(text))
        if not tokens:
            raise UsageError(f'the model reads no word in the class {name!r}. Rename it')
        if tokenizer.unk_token in tokens:
            unknown.append(name)
        elif names_by_tokens.setdefault(tokens, name) != name:
            raise UsageError(
                f'the model reads both {names_by_tokens[tokens]!r} and {name!r} as '
                f'{text.strip()!r}, so it cannot tell them apart. Rename one'
            )
    if unknown:
        log.warning(
            f"The language model's vocabulary lacks words or letters of {short_list(unknown)}, and "
            'reads all those alike. Rename these classes in its language'
        )
