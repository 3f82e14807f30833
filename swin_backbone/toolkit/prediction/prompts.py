"""The text that a model such as Grounding DINO or GLIP is asked to find."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ...errors import UsageError

_SEPARATOR = re.compile(r',|\.(?=\s|$)')  # so that the point in "3.5 mm jack" is none


def parse_prompt(prompt: str | Sequence[str]) -> tuple[str, ...]:
    """Return a prompt's phrases. One string is split at its commas and full stops."""
    if isinstance(prompt, str):
        phrases = [phrase.strip() for phrase in _SEPARATOR.split(prompt) if phrase.strip()]
    else:
        phrases = list(prompt)
    if not phrases or not all(isinstance(phrase, str) and phrase.strip() for phrase in phrases):
        raise UsageError(f"a prompt names what to find, such as 'cat, red car'; got {prompt!r}")
    return tuple(phrases)


def require_distinct(detector: Any, phrases: Sequence[str]) -> None:
    """Refuse a phrase that the model reads as nothing, or as it reads another."""
    tokenizer = detector.language_model.tokenizer
    *_, cleaned = detector.get_tokens_and_prompts(tuple(phrases), True)
    phrase_of: dict[tuple[str, ...], str] = {}
    for phrase, text in zip(phrases, cleaned):
        tokens = tuple(tokenizer.tokenize(text))
        if set(tokens) <= {tokenizer.unk_token}:
            raise UsageError(
                f'the model cannot read {phrase!r} in the prompt: it skips text in brackets, '
                'and letters that its vocabulary lacks'
            )
        if tokens in phrase_of:
            raise UsageError(
                f'the model reads both {phrase_of[tokens]!r} and {phrase!r} in the prompt as '
                f'{" ".join(tokens)!r}, and cannot tell them apart'
            )
        phrase_of[tokens] = phrase


def chunk_size(detector: Any) -> int | None:
    """Return how many phrases the detector reads at a time, or None if it reads them all."""
    size = (detector.test_cfg or {}).get('chunked_size', -1)
    return size if size > 0 else None


def require_short_enough(detector: Any, phrases: Sequence[str]) -> None:
    """Refuse a prompt whose end the language model would cut off."""
    step, most = chunk_size(detector) or len(phrases), detector.language_model.max_tokens
    for start in range(0, len(phrases), step):
        tokenized, *_ = detector.get_tokens_and_prompts(tuple(phrases[start : start + step]), True)
        count = int(tokenized.attention_mask.sum())
        if count > most:
            raise UsageError(
                f'the prompt has {count} tokens, and the model reads {most}. Shorten it, or have '
                'it read N phrases at a time with --cfg-options model.test_cfg.chunked_size=N'
            )
