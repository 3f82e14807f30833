"""Data cannot be changed once it is read."""

from dataclasses import FrozenInstanceError

import pytest

from swin_backbone.toolkit.data.reading import read_data


@pytest.mark.parametrize('is_cached', [False, True])
def test_no_part_of_it_takes_a_change(is_cached, folder, work):
    mask = read_data(folder, task='semantic').masks[0]
    (folder / 'images/train/unlisted.png').touch()  # which gives a note
    data = read_data(folder, cache=work if is_cached else None)
    image = data.images[0]
    for part, name in ((data, 'task'), (image, 'size'), (mask, 'lookup')):
        with pytest.raises(FrozenInstanceError):
            setattr(part, name, None)
    for part, name in ((image.instances[0], 'box'), (data.notes[0], 'total')):
        with pytest.raises(AttributeError):
            setattr(part, name, None)
    sequences = [data.classes, data.other_tasks, data.notes, data.splits['train'], image.instances]
    for container in (data.splits, data.folders, data.copies, *sequences):
        with pytest.raises(TypeError):
            container[0] = None
    with pytest.raises(ValueError, match='read-only'):
        image.samples[0] = 0
