#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests.
#   --sanitize  also under the address, undefined-behaviour and thread sanitizers
#   --long      that, then the seeded tests 20 times over and each fuzzer for FUZZ_SECONDS (600)
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

mode=${1:-}
if [[ $# -gt 1 || ! $mode =~ ^(--sanitize|--long|)$ ]]; then
  echo "usage: tools/test.sh [--sanitize | --long]" >&2
  exit 2
fi
jobs=$(nproc)
# Another compiler has other warnings, which should not stop a user from running the tests.
werror=${CI:+ON}

build() {
  local preset=$1
  shift
  cmake --preset "$preset" -DTHIMBLE_WERROR="${werror:-OFF}"
  cmake --build --preset "$preset" -j "$jobs" "$@"
}

tools/install-deps.sh python3-venv
# Ubuntu has no such packages. Without them the page's tests are skipped, except in CI.
tools/install-deps.sh chromium chromium-driver || true
build release
ctest --preset release -j "$jobs"

[[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
build/venv/bin/pip install --quiet -r tests/requirements.txt
build/venv/bin/pytest
[[ -n $mode ]] || exit 0

tools/dev/test-sanitizers.sh
[[ $mode == --long ]] || exit 0

THIMBLE_TEST_SCALE=20 ctest --preset release -j "$jobs"
THIMBLE_TEST_SCALE=20 build/venv/bin/pytest tests/tools/test_real_model.py
fuzzers=(folder_fuzz gguf_fuzz model_fuzz prefix_fuzz schema_fuzz template_fuzz)
build fuzz --target "${fuzzers[@]}"
for target in "${fuzzers[@]}"; do
  corpus=build-fuzz/corpus/$target
  mkdir -p "$corpus"
  THIMBLE_FUZZ_SEEDS=$corpus "build-fuzz/bin/$target" -max_total_time="${FUZZ_SECONDS:-600}" \
    -timeout=20 -artifact_prefix=build-fuzz/ "$corpus"
done
