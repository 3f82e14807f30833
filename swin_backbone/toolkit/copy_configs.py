"""`swin-backbone configs`: giving users their own copies of the shipped configs."""

from pathlib import Path

from ..errors import UsageError
from ..files import replacing
from .config.load import shipped_configs


def copy_configs(folder: Path) -> int:
    """Copy them all into `folder`, unless one would replace an edited file. Return how many."""
    root = shipped_configs()
    copies = {folder / file.relative_to(root): file.read_bytes() for file in root.glob('*/*.py')}
    for path, content in copies.items():
        if path.exists() and path.read_bytes() != content:
            raise UsageError(f'{path} exists and differs, so nothing was copied')
    for path, content in copies.items():
        with replacing(path) as partial:
            partial.write_bytes(content)
    return len(copies)
