name: Release

# A tag drafts a release with the packages. A run by hand only builds them.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95.0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/package
      - name: Convert the example with the binary and with the wheel
        run: |
          mkdir unpacked
          tar -xzf dist/*.tar.gz -C unpacked
          python -m pip install dist/*.whl
          unpacked/tensorkiln convert examples/tiny_convnet -o binary.tflite --verify
          tensorkiln convert examples/tiny_convnet -o wheel.tflite --verify
          cmp binary.tflite wheel.tflite
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}
          path: dist

  # The command with `compile`, which links LLVM and is six times as large.
  native:
    runs-on: ubuntu-24.04
    container: debian:bookworm
    steps:
      - run: apt-get update && apt-get install --yes curl git
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95.0
      - run: scripts/install-mlir
      - run: cargo build --locked --release --package tensorkiln --features native
      - run: |
          target/release/tensorkiln compile examples/tiny_convnet --input-shape image=1,28,28,1 -o digits.o
          version=$(target/release/tensorkiln --version)
          mkdir dist
          tar -czf "dist/${version/ /-}-native-$(rustc --print host-tuple).tar.gz" LICENSE -C target/release tensorkiln
      - uses: actions/upload-artifact@v4
        with:
          name: native
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: [package, native]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Check that the tag is the packages' version
        run: test -f "dist/tensorkiln-${GITHUB_REF_NAME#v}-x86_64-unknown-linux-gnu.tar.gz"
      - run: |
          (cd dist && sha256sum -- * >../SHA256SUMS)
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { wanted = $2 == version; next } wanted' CHANGELOG.md >notes.md
          gh release create "$GITHUB_REF_NAME" --draft --notes-file notes.md dist/* SHA256SUMS
