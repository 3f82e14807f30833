import re

from ...helpers import ROOT


def test_no_optional_instruction_can_be_moved_ahead_of_its_guard():
    """GCC did so with a conversion to bf16, which killed the process on AVX-512 without bf16."""
    source = ''.join(file.read_text() for file in ROOT.glob('swin_backbone/backends/native/csrc/*'))
    qualifiers = re.findall(r'\b(?:__)?asm(?:__)?\s*(\w*)\s*\(', source)
    assert set(qualifiers) == {'volatile'}
