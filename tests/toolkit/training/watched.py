"""Run under torchrun: `swin-backbone`, with a line for each time that a rank reads the data."""

import os

from swin_backbone.cli import main
from swin_backbone.toolkit.data import reading


def scanned(*arguments, unwatched=reading.scanned, **options):
    print(f'rank {os.environ["RANK"]} reads the images', flush=True)
    return unwatched(*arguments, **options)


if __name__ == '__main__':
    reading.scanned = scanned
    main()
