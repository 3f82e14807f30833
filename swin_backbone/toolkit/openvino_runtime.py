"""OpenVINO's runtime, without its converter, which reports each import to Intel."""

from __future__ import annotations

import sys
from typing import Any

_CONVERTER = 'openvino.tools.ovc'


def openvino_core() -> Any:
    is_hidden = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if is_hidden:
            del sys.modules[_CONVERTER]
    return openvino.Core()
