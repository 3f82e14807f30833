"""Run under torchrun: `swin-backbone`, with a line for each time that a rank reads the data."""

import os

from swin_backbone.cli import main
from swin_backbone.toolkit.data import reading as source


def survey(*arguments, unwatched=source.survey, **options):
    print(f'rank {os.environ["RANK"]} reads the images', flush=True)
    return unwatched(*arguments, **options)


if __name__ == '__main__':
    source.survey = survey
    main()
