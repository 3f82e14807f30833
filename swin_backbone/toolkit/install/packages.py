"""Installing what is missing of OpenMMLab. torch, and packages that work, keep their versions."""

from __future__ import annotations

import importlib
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from ...errors import UsageError, require
from ...mmcv_ops import wheel as ops_wheel
from .diagnosis import examine, version

# By the module that each provides: OpenMMLab's release, and OneDL's fork of it.
_TOOLBOXES = {
    'mmengine': ('mmengine==0.10.7', 'onedl-mmengine==0.10.12'),
    'mmdet': ('mmdet==3.3.0', 'onedl-mmdetection==3.5.1'),
    'mmseg': ('mmsegmentation==1.2.2', 'onedl-mmsegmentation==1.4.2'),
}
_OTHERS = {
    'torchvision': 'torchvision',
    'cv2': 'opencv-python',
    'pkg_resources': 'setuptools<81',  # for `mmdet::` in configs
    'ftfy': 'ftfy',  # mmseg imports these two without declaring them
    'regex': 'regex',
    'rich': 'rich',  # our own commands show tables and progress,
    'tqdm': 'tqdm',
    'tifffile': 'tifffile',  # read images,
    'imagecodecs': 'imagecodecs',
    'imagehash': 'imagehash',
    'huggingface_hub': 'huggingface_hub',  # and fetch weights
    'safetensors': 'safetensors',
}


def install(compiles: bool = False, architectures: str | None = None) -> None:
    """Install what mmdet and mmseg need. The arguments are `--compile` and `--cuda-arch`."""
    require('torch', 'Setting up')
    _install_missing()
    if compiles or architectures is not None:
        _install_compiled_mmcv(architectures)
    else:
        _install_our_ops()


def confirm() -> None:
    """Raise unless mmdet and mmseg load, and mmcv's ops run on this machine's device."""
    findings = examine('torchvision', 'mmcv', 'mmdet', 'mmseg')
    if not all(finding.works for finding in findings):
        raise UsageError('\n'.join(['OpenMMLab still does not work.', *map(str, findings)]))


def _install_missing() -> None:
    forks = ['onedl-mmcv', *(fork.partition('=')[0] for _, fork in _TOOLBOXES.values())]
    is_onedl = any(map(version, forks))
    known = {module: pair[is_onedl] for module, pair in _TOOLBOXES.items()} | _OTHERS
    wanted = [requirement for module, requirement in known.items() if not find_spec(module)]
    pins = [f'{name}=={version(name)}' for name in ('torch', 'numpy') if version(name)]
    build = str(version('torch')).partition('+')[2]
    if 'torchvision' in wanted and build:
        raise UsageError(
            f"torchvision is missing, and PyPI's does not fit this torch. Run: pip install "
            f'torchvision {pins[0]} --index-url https://download.pytorch.org/whl/{build}'
        )
    if wanted:
        _pip('install', *wanted, *pins)
    try:
        importlib.import_module('cv2')
    except ImportError as error:
        if 'libGL' in str(error):  # a server without a desktop's libraries
            _uninstall('opencv-python', 'opencv-python-headless')
            _pip('install', '--no-deps', 'opencv-python-headless')


def _install_our_ops() -> None:
    """Install our ops. mmcv gets them unless its compiled ones work on this machine's device."""
    if str(version('mmcv') or version('mmcv-lite')).startswith('2.2') and version('mmdet'):
        _uninstall('mmcv', 'mmcv-lite')  # mmdet refuses it
    if not getattr(find_spec('mmcv'), 'origin', None):  # our module alone leaves a bare folder
        _pip('install', '--no-deps', 'mmcv-lite==2.1.0')  # it would put mmengine over OneDL's
    folder = Path(getattr(find_spec('mmcv'), 'origin', '')).parent
    has_own_ops = any(folder.glob('_ext.*')) and _compiled_ops_work()
    if not (has_own_ops or ops_wheel.is_installable_into(folder)):
        raise UsageError(
            f'the mmcv in {folder} has no ops that work here, and lies outside this environment. '
            'Remove it, or run: swin-backbone setup --compile'
        )
    _install_ops_wheel(for_mmcv=not has_own_ops)


def _compiled_ops_work() -> bool:
    finding = examine('mmcv')[0]
    return finding.works and 'from swin-backbone' not in finding.detail


def _install_ops_wheel(for_mmcv: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        wheel = ops_wheel.write(Path(scratch), for_mmcv)
        _pip('install', '--quiet', '--no-deps', '--no-index', '--force-reinstall', str(wheel))


def _install_compiled_mmcv(architectures: str | None) -> None:
    """Build mmcv, and only then put it in the place of the present one and of our ops."""
    from . import cuda, mmcv_wheel

    if version('onedl-mmcv'):
        raise UsageError("--compile would replace onedl-mmcv. Build that by OneDL's instructions")
    build = cuda.choose_build(architectures)
    tools = [name for name in ('wheel', 'ninja') if not version(name)]
    if tools:
        _pip('install', *tools)
    wheel = mmcv_wheel.cached_wheel(build)
    _uninstall(ops_wheel.NAME, 'mmcv', 'mmcv-lite')
    _pip('install', '--no-deps', str(wheel))
    _install_ops_wheel(for_mmcv=False)


def _uninstall(*names: str) -> None:
    installed = [name for name in names if version(name)]
    if installed:
        _pip('uninstall', '-y', *installed)


def _pip(*arguments: str) -> None:
    print('pip', *arguments, flush=True)
    subprocess.run([sys.executable, '-m', 'pip', *arguments], check=True)
    importlib.invalidate_caches()
