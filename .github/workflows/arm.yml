# Builds and self-tests on real Arm processors, and compares their bits with x86-64's.
# NEVER RUN on GitHub: it has only been linted, by actionlint.
name: Arm

on: [push, pull_request, workflow_dispatch]

permissions:
  contents: read

defaults:
  run:
    shell: bash  # named, so that a pipe fails if any part of it does

env:
  MODEL: tests/fixtures/releases/0.1.0/llama.thimble

jobs:
  x86-64:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    outputs:
      bits: ${{ steps.reply.outputs.bits }}
    steps:
      - uses: actions/checkout@v5
      - run: tools/install-deps.sh
      - run: cmake --preset core -DTHIMBLE_TESTS=ON
      - run: cmake --build --preset core -j 4 --target bundle_bits
      - name: Record the bits of a reply
        id: reply
        run: |
          cp "$MODEL" input
          bits=$(build-core/bin/bundle_bits | xargs)
          echo "bits=$bits" >>"$GITHUB_OUTPUT"

  arm:
    needs: x86-64
    strategy:
      fail-fast: false
      matrix:
        include:
          - runner: ubuntu-24.04-arm
            install: tools/install-deps.sh
            preset: release
          # The command is for Linux, so a Mac builds the library and the tests of its kernels.
          - runner: macos-15
            install: brew install flatbuffers xxhash doctest
            preset: macos
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: ${{ matrix.install }}
      - run: cmake --preset ${{ matrix.preset }} -B build -DTHIMBLE_TESTS=ON
      - run: cmake --build build -j 3
      - name: Compare every backend with the scalar one
        run: ctest --test-dir build -j 3 --output-on-failure --no-tests=error
      - name: Run the command's self-test
        if: runner.os == 'Linux'
        run: build/bin/thimble doctor --self-test
      - name: Compare the bits of a reply with x86-64's
        env:
          EXPECTED: ${{ needs.x86-64.outputs.bits }}
        run: |
          cp "$MODEL" input
          build/bin/bundle_bits | xargs | diff - <(echo "$EXPECTED")
