name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

env:
  # Each crate is built once, so these would only fill the disk.
  CARGO_INCREMENTAL: "0"
  CARGO_PROFILE_DEV_DEBUG: "false"

jobs:
  everything:
    runs-on: ubuntu-24.04
    # Debian has packages of MLIR 22.
    container: debian:bookworm
    timeout-minutes: 90
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - run: apt-get update && apt-get install --yes curl git python3-venv
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          components: clippy, rustfmt
      - run: scripts/test

  rust:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-15, windows-2025]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@1.95.0
        with:
          components: clippy, rustfmt
      - run: scripts/check
        shell: bash
