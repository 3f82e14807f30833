"""`swin-backbone test`: the steps of training, without settings to choose or a run to claim."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from mmengine.config import Config

from ..files import scratch_folder
from ..openmmlab.loaders import load
from .config.data_for_model import read_for_config
from .config.lookup import is_segmenter, reads_classes_as_text
from .config.weights import classes_of
from .data.annotations import write_annotations
from .data.overview import report
from .request import ScoreRequest
from .runs.checkpoints import score_thr_of
from .runs.directory import RunDirectory
from .runs.opening import open_trained
from .runs.outputs import check_outputs
from .terminal import quiet_terminal
from .training.jobs import run_scoring
from .training.ranks import join_ranks
from .training.setups import edit_for_scoring, place_job


def score(request: ScoreRequest) -> dict[str, float]:
    """Score a trained model, and return its metrics. The run is only read."""
    with quiet_terminal(request.verbose), ExitStack() as stack:
        cfg, checkpoint = open_trained(str(request.config), request.checkpoint, request.cfg_options)
        ranks = stack.enter_context(join_ranks(request, cfg))
        scratch = ranks.from_first(stack.enter_context(scratch_folder()))

        with ranks.waiting_for_first():
            if ranks.is_first:
                if request.out and not is_segmenter(cfg):
                    check_outputs([request.out], [cfg.filename, checkpoint])
                is_matched = request.data and not reads_classes_as_text(cfg)
                content = load(checkpoint) if is_matched or request.show or request.show_dir else {}
                trained = classes_of(content) if is_matched else ()
                threshold = score_thr_of(content)
                del content  # the Runner loads its own
                data = read_for_config(cfg, 'test', request.data, request.classes, trained)
                annotations = write_annotations(data, scratch) if data and request.data else None
                edit_for_scoring(cfg, request, checkpoint, data, annotations, threshold)
                place_job(cfg, _folder_for_log(request, cfg), ranks.launcher)
                if data:
                    report(data)

        ranks.copy_to_other_machines(scratch)
        outputs = [request.show_dir, request.out if is_segmenter(cfg) else None]
        return run_scoring(ranks.from_first(cfg), [folder for folder in outputs if folder])


def _folder_for_log(request: ScoreRequest, cfg: Config) -> Path:
    """Return the user's choice, or else a folder that is not a run's own."""
    default = f'work_dirs/{Path(cfg.filename).stem}'
    home = RunDirectory(request.work_dir or cfg.get('work_dir') or default)
    if request.work_dir or 'work_dir' in request.cfg_options or not home.own_files():
        return home.path
    parent = home.path.parent if Path.cwd().is_relative_to(home.path) else Path('work_dirs')
    return parent.absolute() / f'{home.path.name}_test'
