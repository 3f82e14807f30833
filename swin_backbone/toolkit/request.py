"""What a user asks of `train` and `test`. Each field is the flag of the same name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import UsageError

# The keys of `--cfg-options` that each flag stands for.
_KEYS_OF_FLAG = dict(
    weights=('load_from', 'model.backbone.init_cfg', 'model.backbone.init_cfg.checkpoint'),
    batch=('train_dataloader.batch_size',),
    epochs=('train_cfg.max_epochs', 'train_cfg.max_iters'),
    lr=('optim_wrapper.optimizer.lr',),
)


@dataclass(frozen=True)
class LabelFlags:
    """The flags that choose how to read `--data`, where it has more than one reading."""

    labels: Sequence[str] = ()  # names of folders or formats
    mask_values: str | None = None  # 'classes', 'objects' or 'foreground'
    yolo_columns: str | None = None  # 'box' or 'polygon'

    def as_typed(self) -> list[str]:
        """Return each flag that was given, with its value."""
        pairs: list[tuple[str, str | None]] = [('--labels', name) for name in self.labels]
        pairs += [('--mask-values', self.mask_values), ('--yolo-columns', self.yolo_columns)]
        return [f'{flag} {value}' for flag, value in pairs if value is not None]


@dataclass(frozen=True)
class Request:
    """The fields that `train` and `test` share. None leaves a choice to us or to the config."""

    config: str | None = None  # a file, or a run's directory
    data: Sequence[Path] = ()
    classes: Sequence[str] = ()
    cfg_options: Mapping[str, Any] = field(default_factory=dict)
    work_dir: str | None = None
    device: str | None = None
    amp: bool | None = None
    launcher: str | None = None
    verbose: bool = False
    labels: Sequence[str] = ()
    mask_values: str | None = None
    yolo_columns: str | None = None

    @property
    def label_flags(self) -> LabelFlags:
        return LabelFlags(self.labels, self.mask_values, self.yolo_columns)

    def __post_init__(self) -> None:
        if self.classes and not self.data:
            raise UsageError('--classes needs --data')
        if self.label_flags.as_typed() and not self.data:
            raise UsageError(f'{self.label_flags.as_typed()[0]} needs --data')
        if self.amp is not None and 'mixed_precision' in self.cfg_options:
            raise UsageError('give --amp, --no-amp or --cfg-options mixed_precision, and only one')


@dataclass(frozen=True)
class TrainRequest(Request):
    """The flags of `train`."""

    task: str | None = None
    weights: str | None = None
    size: int | None = None
    batch: int | None = None
    epochs: int | None = None
    lr: float | None = None
    flip: bool | None = None
    auto_scale_lr: bool = False
    resume: str | None = None  # 'auto', a checkpoint, or a run's directory

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.config or self.data):
            raise UsageError('give --data FOLDER, or a config')
        if self.config and self.task:
            raise UsageError(f'--task chooses a model, and so does {self.config}. Give only one')
        if self.lr is not None and self.auto_scale_lr:
            raise UsageError('give --lr or --auto-scale-lr, not both')
        for flag, keys in _KEYS_OF_FLAG.items():
            same = self.cfg_options.keys() & keys
            if same and getattr(self, flag) is not None:
                raise UsageError(f'give --{flag} or --cfg-options {min(same)}, not both')


@dataclass(frozen=True)
class EvaluationRequest(Request):
    """The flags of `test`."""

    checkpoint: str | None = None
    out: Path | None = None
    show: bool = False
    show_dir: Path | None = None
    wait_time: float = 2
    tta: bool = False
