# Builds the wheels on Linux, and tests each on its real system. This workflow has not been run.
name: wheels

on:
  workflow_dispatch:
  push:
    tags: ['v*']

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: '3.11'
      - run: pip install -r requirements-wheels.txt "setuptools>=70.1"
      - run: python tools/build_wheels.py
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: ubuntu-latest, tag: manylinux_2_17_x86_64}
          - {system: ubuntu-24.04-arm, tag: manylinux_2_17_aarch64}
          - {system: windows-latest, tag: win_amd64}
          - {system: macos-latest, tag: macosx_11_0_arm64}
    runs-on: ${{ matrix.system }}
    defaults:
      run:
        shell: bash
    steps:
      # Without the package's source, so that the tests import the wheel.
      - uses: actions/checkout@v4
        with:
          sparse-checkout: tests
      - uses: actions/setup-python@v5
        with:
          python-version: '3.11'
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: pip install dist/*${{ matrix.tag }}.whl pytest hypothesis
      - run: swin-backbone doctor
      - run: swin-backbone setup
      - run: python -m pytest -m "not slow" -k native tests/backends/test_parity.py tests/backends/test_operators.py
      - run: swin-backbone demo --cfg-options train_cfg.max_iters=20 train_cfg.val_interval=20
      # From source, which on Windows takes zig. A named back end is an error if its kernels are missing.
      - run: pip install --force-reinstall --no-deps dist/*.tar.gz
      - run: python -c "import swin_backbone, torch; swin_backbone.Swin(backend='native')(torch.ones(1, 3, 64, 64))"
