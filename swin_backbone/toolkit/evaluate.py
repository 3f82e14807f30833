"""`swin-backbone test`, from the request to the metrics."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config

from ..errors import UsageError
from ..files import scratch_folder
from .config.lookup import is_segmenter
from .evaluation.editing import edit_for_test
from .overwriting import output_file, require_replaceable
from .request import EvaluationRequest
from .runs.directory import RunDirectory
from .runs.opening import open_trained
from .runs.outputs import check_outputs
from .terminal import quiet_terminal
from .training.jobs import run_test
from .training.ranks import join_ranks


def evaluate(request: EvaluationRequest) -> dict[str, float]:
    """Evaluate a trained model, and return its metrics. The run is only read."""
    with quiet_terminal(request.verbose), ExitStack() as stack:
        cfg, checkpoint = open_trained(str(request.config), request.checkpoint, request.cfg_options)
        ranks = stack.enter_context(join_ranks(request, cfg))
        scratch = ranks.from_first(stack.enter_context(scratch_folder()))

        with ranks.waiting_for_first():
            if ranks.is_first:
                if request.out and not is_segmenter(cfg):
                    _check_pickle(request.out, [cfg.filename, checkpoint])
                    request = replace(request, out=stack.enter_context(output_file(request.out)))
                edit_for_test(cfg, request, checkpoint, scratch)
                cfg.work_dir, cfg.launcher = str(_log_folder(request, cfg)), ranks.launcher

        ranks.copy_to_other_machines(scratch)
        output_folders = [request.show_dir] if request.show_dir else []
        if request.out and is_segmenter(cfg):
            output_folders.append(request.out)
        return run_test(ranks.from_first(cfg), output_folders)


def _check_pickle(out: Path, inputs: list[str]) -> None:
    """Refuse a file to which a detector's predictions cannot or may not be saved."""
    check_outputs([out], inputs)
    if out.suffix not in ('.pkl', '.pickle') or out.is_dir():
        raise UsageError(f'--out must be a .pkl file for a detector, got {out}')
    require_replaceable([out])


def _log_folder(request: EvaluationRequest, cfg: Config) -> Path:
    """Return the user's choice, or else a folder that is not a run's own."""
    default = f'work_dirs/{Path(cfg.filename).stem}'
    run = RunDirectory(request.work_dir or cfg.get('work_dir') or default)
    if request.work_dir or 'work_dir' in request.cfg_options or not run.own_files():
        return run.path
    parent = run.path.parent if Path.cwd().is_relative_to(run.path) else Path('work_dirs')
    return parent.absolute() / f'{run.path.name}_test'
