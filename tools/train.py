#!/usr/bin/env python
"""The same as `swin-backbone train`."""

import sys

from swin_backbone.cli import main

if __name__ == '__main__':
    main(['train', *sys.argv[1:]])
