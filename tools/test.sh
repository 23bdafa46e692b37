#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#   --sanitize  also under the address, undefined-behaviour and thread sanitizers
#   --long      that, then the seeded tests 20 times over, pip on a git URL, and each fuzzer for
#               FUZZ_SECONDS (600)
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

mode=${1:-}
if [[ $# -gt 1 || ! $mode =~ ^(--sanitize|--long|)$ ]]; then
  echo "usage: tools/test.sh [--sanitize | --long]" >&2
  exit 2
fi
# shellcheck source=tools/dev/common.sh
source tools/dev/common.sh

# The wheel takes the hosted library that has just been built, so only the bindings are compiled.
install_wheel() {
  tools/install-deps.sh python3-dev
  rm -rf build/wheel
  cmake --install build --prefix build/wheel/prefix >/dev/null
  build/venv/bin/pip wheel --quiet --no-deps --wheel-dir build/wheel . \
    --config-settings "cmake.define.THIMBLE_PREFIX=$PWD/build/wheel/prefix" \
    --config-settings "cmake.define.THIMBLE_WERROR=${CI:-false}"
  pip_install --force-reinstall --no-deps build/wheel/thimble-*.whl
}

stage "Python packages" pip_install -r tests/requirements.txt
# Ubuntu has no such packages. Without them the page's tests are skipped, except in CI.
stage "browser" tools/install-deps.sh chromium chromium-driver || true
stage "shells and locales" tools/install-deps.sh zsh fish groff-base locales
configure release
stage "release build" build release
stage "wheel" install_wheel
stage "unit tests" ctest --preset release -j "$jobs"
stage "command tests" build/venv/bin/pytest
[[ -n $mode ]] || exit 0

tools/dev/test-sanitizers.sh
[[ $mode == --long ]] || exit 0

THIMBLE_TEST_SCALE=20 stage "long unit tests" ctest --preset release -j "$jobs"
THIMBLE_TEST_SCALE=20 stage "long real model" build/venv/bin/pytest tests/tools/test_real_{model,documents}.py
THIMBLE_TEST_SCALE=20 stage "long Python tests" build/venv/bin/pytest tests/tools/test_*python*.py
configure fuzz
stage "fuzz build" build fuzz fuzzers
stage "long fuzzing" fuzz fuzz "${FUZZ_SECONDS:-600}"
