"""`swin-backbone train`, from the request to the finished run."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace

from mmengine.config import Config
from mmengine.runner import Runner

from ...files import scratch_folder
from ..recipes.budget import budget_for
from ..request import TrainRequest
from ..runs.claim import Claim
from ..runs.directory import RunDirectory
from ..runs.opening import load_config
from ..runs.record import DataRecord
from ..runs.resume import find_resumption
from ..terminal import quiet_terminal
from .failures import naming_memory_flags, naming_missing_packages
from .jobs import run_training
from .plan import make_plan
from .ranks import Ranks, join_ranks
from .samples import images_by_class
from .setups import ConfigSetup, RecipeSetup, Setup


def train(request: TrainRequest) -> Runner:
    """Train a detector or a segmenter, and return the finished Runner. Every rank calls this.

    Raises:
        UsageError: if the request cannot work. Before the first step, nothing has then changed.
    """
    with quiet_terminal(request.verbose), naming_missing_packages(), ExitStack() as stack:
        # 1. Join the ranks. A config may say how they are to meet.
        cfg = load_config(request.config, request.cfg_options) if request.config else None
        ranks = stack.enter_context(join_ranks(request, cfg))

        claim = plan = None
        with ranks.waiting_for_first(), scratch_folder() as scratch:
            if ranks.is_first:
                # 2. Read the data. Without a config, its labels choose a recipe.
                setup = _setup_for(request, cfg, ranks)

                # 3. Find the directory, and the checkpoint to resume from.
                work_dir = (
                    request.work_dir or setup.cfg.get('work_dir') or f'work_dirs/{setup.name}'
                )
                run = RunDirectory(work_dir)
                resumed = find_resumption(run, setup.cfg, request.resume, ranks.have_restarted)
                recorded = DataRecord.of(resumed.record.settings).held_out_from if resumed else None
                if request.data and setup.data and recorded not in (None, setup.data.held_out_from):
                    setup = _setup_for(request, cfg, ranks, recorded)  # the run keeps its split
                cfg = setup.cfg

                # 4. Edit the config, and say what will be trained.
                setup.edit(scratch, resumed)
                cfg.work_dir, cfg.launcher = str(run.path), ranks.launcher

                # 5. Claim the directory. What it holds is set aside only at the first step.
                claim = stack.enter_context(Claim(run, setup.data))
                claim.adopt_annotations(cfg, setup.annotations)
                plan = make_plan(cfg, claim.annotations, setup.annotations, resumed)
                if setup.data:
                    plan = replace(plan, images_by_class=images_by_class(setup.data))
                del setup  # whose data may be gigabytes

        # 6. Run.
        with naming_memory_flags():
            return run_training(ranks.from_first(plan), ranks, claim)


def _setup_for(
    request: TrainRequest, cfg: Config | None, ranks: Ranks, held_out_from: str | None = None
) -> Setup:
    if cfg is None:
        return RecipeSetup(request, budget_for(ranks.device), ranks.count, held_out_from)
    return ConfigSetup(request, cfg, held_out_from)
