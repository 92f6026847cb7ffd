name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-22.04, windows-2022, macos-15]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - if: runner.os == 'Linux'
        run: python scripts/bootstrap.py system
      - run: python scripts/build_app.py
      - run: |
          python -m pip install pytest dist/*.whl
          python -m pytest --noconftest tests/portable
      - if: runner.os == 'Linux'
        run: |
          xvfb-run -a build/app/venv/bin/python scripts/smoke_test.py dist/CheckpointDoctor/checkpoint-doctor
          tar -C dist -czf dist/CheckpointDoctor-Linux.tar.gz CheckpointDoctor
      - if: runner.os == 'Windows'
        run: |
          build/app/venv/Scripts/python scripts/smoke_test.py dist/CheckpointDoctor/checkpoint-doctor.exe
          iscc "-DVersion=${GITHUB_REF_NAME#v}" scripts/windows-installer.iss
      - if: runner.os == 'macOS'
        run: |
          build/app/venv/bin/python scripts/smoke_test.py dist/CheckpointDoctor/checkpoint-doctor
          ditto -c -k --keepParent "dist/Checkpoint Doctor.app" dist/CheckpointDoctor-macOS.zip
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ runner.os }}
          path: |
            dist/CheckpointDoctor-*
            ${{ runner.os == 'Linux' && 'dist/*.whl' || '' }}

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" ./*
        env:
          GH_TOKEN: ${{ github.token }}
