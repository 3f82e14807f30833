import sys

import pytest

from swin_backbone.toolkit.wording import shell_path


@pytest.mark.parametrize(
    'path, typed',
    [
        (r'work_dirs\数据_faster-rcnn', r'work_dirs\数据_faster-rcnn'),
        ('run 结果 & more', '"run 结果 & more"'),
        ("it's(1),a;b=c^d", '"it\'s(1),a;b=c^d"'),
        ('50% done', '"50% done"'),
        (r'a b\%TEMP%', r'"a b\\"^%"TEMP"^%'),
    ],
)
def test_a_path_is_quoted_for_cmd_on_windows(path, typed, monkeypatch):
    monkeypatch.setattr(sys, 'platform', 'win32')
    assert shell_path(path) == typed
