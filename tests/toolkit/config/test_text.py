"""The saved config reads back as it was, with our reader and with mmengine's."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.config import Config

from swin_backbone import checkpoint
from swin_backbone.errors import UsageError
from swin_backbone.toolkit.config.text import from_text, to_text
from swin_backbone.toolkit.runs.opening import load_config

from ...helpers import command
from ..runs.tiny import write_tiny

TEMPLATES = ['{{ fileBasename }}', '{{$X:', '}}', '{{_base_.x}}', '{', "{{'$HOME:a'}}"]
PIECES = [*TEMPLATES, "'", '"', '\\', '\n', '\r', '\0', '\udcff', '细胞', 'ﬁ', 'class', '#', '$1']
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=5).map(''.join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(TEXTS | st.integers(), inner, max_size=3)
    ),
    max_leaves=10,
)


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(VALUES, st.lists(TEXTS, max_size=4))
def test_any_plain_data_reads_back_exactly(tmp_path_factory, value, names):
    written = dict(classes=names, model=dict(value=value))
    file = tmp_path_factory.getbasetemp() / 'saved.py'
    file.write_text(to_text(written), 'utf-8')
    assert repr(from_text(file.read_text('utf-8'))) == repr(written)
    assert repr(Config.fromfile(file).to_dict()) == repr(written)


def test_what_is_not_plain_data_is_named_or_spelled_out():
    saved = from_text(to_text(dict(kind=Config, top=math.nan, steps=range(3))))
    assert math.isnan(saved.pop('top'))
    assert saved == dict(kind='mmengine.config.config.Config', steps=range(3))
    with pytest.raises(UsageError, match='model.steps.1 is a object'):
        to_text(dict(model=dict(steps=[0, object()])))
    assert from_text("a = print('code')") is None


def test_a_saved_config_that_notepad_has_rewritten_is_read(finished):
    file, before = finished / 'tiny config.py', load_config(str(finished)).to_dict()
    file.write_bytes(f'\ufeff# my note\n{file.read_text()}'.replace('\n', '\r\n').encode())
    assert load_config(str(file)).to_dict() == before


def test_names_and_paths_survive_a_run_and_are_never_run(tmp_path, folder):
    names = ['a{{ fileBasename }}', "{{$X:'+str(open('ran','w'))+'", '}}']
    data = folder.rename(tmp_path / "{{ fileExtname }} it's 细胞")
    work = tmp_path / '{{fileDirname}}\\n'
    file = write_tiny(tmp_path, 'unused')
    command('train', file, '--data', data, '--classes', *names, '--work-dir', work)

    text = checkpoint.load(work / 'best.pth')['meta']['cfg']
    readers = (
        load_config(str(work)),
        Config.fromfile(work / file.name),
        Config.fromstring(text, '.py'),
    )
    for cfg in readers:
        dataset = cfg.train_dataloader.dataset
        assert list(dataset.metainfo.classes) == names and cfg.work_dir == str(work)
        assert dataset.data_prefix.img_path == str(data / 'images/train')
    assert not (tmp_path / 'ran').exists()
