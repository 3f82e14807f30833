"""`hf-hub:owner/name[@revision]` -> files in the Hugging Face cache, which its client locks.

Files are asked for by name, as transformers and timm do. `snapshot_download` would first list the
repository, and where a mirror cannot, it fails even if the weights are in the cache.
"""

from __future__ import annotations

from pathlib import Path

from ..errors import CheckpointError, require
from .read import FOLDER_FILES, shard_names


def download_weights(location: str) -> Path:
    """Download a repository's weights, and return the folder that they are in."""
    file = download_first(location, FOLDER_FILES)
    if file is None:
        names = ', '.join(FOLDER_FILES)
        raise CheckpointError(f'{location} does not exist, or has none of {names}')
    for shard in shard_names(file, location):
        download_first(location, (shard,), commit=file.parent.name)
    return file.parent


def download_first(location: str, names: tuple[str, ...], commit: str | None = None) -> Path | None:
    """Download the first of `names` that the repository has. None if it is known to have none."""
    hub = require('huggingface_hub', f'Reading {location}')
    errors = require('huggingface_hub.utils', f'Reading {location}')
    repository, _, revision = location.partition(':')[2].lstrip('/').partition('@')
    version = commit or revision or None
    for position, name in enumerate(names):
        try:
            return Path(hub.hf_hub_download(repository, name, revision=version))
        except errors.EntryNotFoundError as error:  # also raised when there is no answer
            cause = error.__cause__ or error
            if getattr(getattr(cause, 'response', None), 'status_code', None) == 404:
                continue
            # For each name, the cache has a path, a mark that it does not exist, or None.
            known = [
                hub.try_to_load_from_cache(repository, other, revision=version)
                for other in names[position:]
            ]
            cached = next((Path(file) for file in known if isinstance(file, str)), None)
            if cached is None and None in known:
                raise _failure(location, cause) from error
            return cached
        except Exception as error:  # its errors share no base class
            raise _failure(location, error) from error
    return None


def _failure(location: str, cause: BaseException) -> CheckpointError:
    text = ' '.join(str(cause).partition('\nPlease')[0].split())
    return CheckpointError(f'{location} cannot be downloaded: {text or repr(cause)}')
