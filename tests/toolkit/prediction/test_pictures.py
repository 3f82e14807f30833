import cv2
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from swin_backbone.toolkit.prediction import Prediction, pictures

from ...helpers import messages
from .scenes import CLASSES, boxes_of, scene


def one_object(name):
    found = Prediction(
        (name,), (200, 200), np.array([[20.0, 60, 180, 180]]), np.ones(1), np.zeros(1, int)
    )
    return np.asarray(pictures.draw(np.full((200, 200, 3), 128, np.uint8), found))


@pytest.fixture
def system_fonts(monkeypatch):
    fonts = []
    monkeypatch.setattr(font_manager, 'findSystemFonts', lambda: fonts)
    pictures._font_for.cache_clear()
    yield fonts
    pictures._font_for.cache_clear()


def write_font(path, letters):
    """Each letter is a solid square, and any other is blank."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in (0, 800), (800, 800), (800, 0):
        pen.lineTo(corner)
    pen.closePath()
    glyphs = {'.notdef': TTGlyphPen(None).glyph(), 'square': pen.glyph()}
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), 'square'))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable(dict(familyName='Squares', styleName='Regular'))
    builder.setupPost()
    builder.save(path)
    return str(path)


def test_a_name_is_written_in_a_font_that_has_its_letters(system_fonts, tmp_path, log):
    system_fonts.append(write_font(tmp_path / 'a.ttf', '细0123456789.%()'))
    system_fonts.append(write_font(tmp_path / 'b.ttf', '细胞0123456789.%()'))
    ink = [(one_object(name) == 0).all(2).sum() for name in ('胞', '胞胞', '胞胞胞')]
    assert ink[2] - ink[1] == ink[1] - ink[0] > 40 and not log


def test_without_such_a_font_the_label_stands_in(system_fonts, log):
    assert np.array_equal(one_object('细胞'), one_object('class 0'))
    assert 'No font here can write the class 细胞' in messages(log)


def test_a_crowd_is_outlined_and_not_hidden():
    pixels, numbers, labels = scene(0, (640, 480))
    found = Prediction(
        tuple(CLASSES), numbers.shape, boxes_of(numbers), np.ones(len(labels)), labels
    )
    changed = (np.asarray(pictures.draw(pixels, found)) != pixels).any(2)
    assert len(labels) > 300 and changed[numbers > 0].mean() < 0.25
    assert all(changed[y, x] for x, y in found.boxes[:, :2].astype(int))


def solid_patches(picture, colour):
    """How many places are filled with the colour, as a tag is and an outline is not."""
    is_filled = (np.asarray(picture) == colour).all(2).astype(np.uint8)
    return cv2.erode(is_filled, np.ones((3, 3)), borderValue=0).sum()


@pytest.mark.parametrize('count', [3, 18, 40])
def test_every_class_is_named_though_captions_would_collide(count):
    boxes = np.array([[200.0, 200, 400, 400]] * count)
    classes = tuple(f'kind {label}' for label in range(count + 1))
    found = Prediction(classes, (480, 640), boxes, np.ones(count), np.arange(count))
    picture = pictures.draw(np.zeros((480, 640, 3), np.uint8), found)
    named = [solid_patches(picture, pictures.colour(label)) > 0 for label in range(count + 1)]
    assert named == [True] * count + [False]


def test_a_panoptic_legend_names_the_stuff_beside_the_things():
    boxes, stuff = np.array([[90.0, 90, 99, 99]]), np.full((200, 200), 2, np.uint16)
    found = Prediction(('a', 'b', 'sky'), stuff.shape, boxes, np.ones(1), np.zeros(1, int))
    found.label_map = stuff
    picture = pictures.draw(np.zeros((200, 200, 3), np.uint8), found)
    assert [solid_patches(picture, pictures.colour(i)) > 0 for i in range(3)] == [True, False, True]
