"""`swin-backbone train`, from the request to the finished run."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

from mmengine.runner import Runner

from ...files import cache_folder, scratch_folder
from ..config.data_for_model import read_for_config
from ..config.load import recipe_file
from ..data.annotations import write_annotations
from ..data.overview import report
from ..data.reading import read_data
from ..recipes.data_statistics import measure
from ..recipes.settings import budget_for, choose_settings
from ..request import TrainRequest
from ..runs.claim import Claim
from ..runs.directory import RunDirectory
from ..runs.opening import config_to_resume, load_config, open_weights
from ..runs.previous import settings_to_keep
from ..runs.resume import find_resumption, make_plan
from ..terminal import quiet_terminal
from .jobs import run_training
from .ranks import join_ranks
from .setups import edit_for_training, place_job
from .summary import announce


def train(request: TrainRequest) -> Runner:
    """Train a detector or a segmenter, and return the finished Runner. Every rank calls this.

    Raises:
        UsageError: if the request cannot work. Before the first step, nothing has then changed.
    """
    with quiet_terminal(request.verbose), ExitStack() as stack:
        # 1. Join the ranks. A config may say how they are to meet.
        cfg = load_config(request.config, request.cfg_options) if request.config else None
        ranks = stack.enter_context(join_ranks(request, cfg))

        claim = plan = None
        with ranks.waiting_for_first(), scratch_folder() as scratch:
            if ranks.is_first:
                # 2. Read the data, with a continued run's classes. Labels choose the recipe.
                weights = open_weights(request.weights) if request.weights else None
                known = weights.known if weights else None
                if cfg is not None:
                    data = read_for_config(cfg, 'train', request.data, request.classes, known=known)
                    name = Path(cfg.filename).stem
                else:
                    asked = request.data, request.classes, request.task
                    data = read_data(*asked, known=known, cache=cache_folder('images'))
                    cfg = load_config(recipe_file(data.task), request.cfg_options)
                    folders = '+'.join(path.resolve().stem for path in request.data[:3])
                    name = f'{folders}_{Path(cfg.filename).stem}'
                annotations = write_annotations(data, scratch) if data and request.data else None

                # 3. Choose the settings: a recipe's, the directory, and what to resume.
                settings = None
                if data and not request.config:
                    measures, budget = measure(data), budget_for(ranks.device)
                    kept = settings_to_keep(cfg, weights, data) if weights else None
                    settings = choose_settings(
                        data.task, measures, budget, request, ranks.count, kept
                    )
                run = RunDirectory(request.work_dir or cfg.get('work_dir') or f'work_dirs/{name}')
                resumed = find_resumption(run, cfg, request.resume, ranks.have_restarted)

                # 4. Edit the config, and say what will be trained.
                fits_images = resumed is None or resumed.fits_images
                begun = config_to_resume(resumed.file, cfg) if resumed and settings else None
                edit_for_training(
                    cfg, request, data, annotations, settings, weights, fits_images, begun
                )
                place_job(cfg, run.path, ranks.launcher)
                if data:
                    report(data)
                if data and settings and not begun:
                    announce(cfg, data, settings)

                # 5. Claim the directory. What it holds is set aside only at the first step.
                claim = stack.enter_context(Claim(run, data))
                claim.adopt_annotations(cfg, annotations)
                plan = make_plan(cfg, claim.annotations, annotations, resumed)
                del data  # which may be gigabytes

        # 6. Run.
        return run_training(ranks.from_first(plan), ranks, claim)
