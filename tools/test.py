#!/usr/bin/env python
"""The same as `swin-backbone test`."""

import sys

from swin_backbone.cli import main

if __name__ == '__main__':
    main(['test', *sys.argv[1:]])
