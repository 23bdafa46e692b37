#!/usr/bin/env bash
# Runs the tests under the address, undefined-behaviour and thread sanitizers, with assertions on, and
# each fuzzer for a few seconds.
#   --quick  without the slowest unit tests, and of the command's tests only those of the server
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tools/dev/common.sh
source tools/dev/common.sh

command_tests=(--ignore-glob '*/test_real_*.py' --ignore-glob '*/test_page*.py')
if [[ ${1:-} == --quick ]]; then
  command_tests=(tests/tools/test_serve*.py)
  export THIMBLE_TEST_QUICK=1
fi

stage "sanitizer packages" tools/install-deps.sh clang libclang-rt-dev lld
configure asan
stage "ASan build" build asan
pip_install -r tests/requirements.txt
THIMBLE_BUILD=build-asan stage "ASan command tests" build/venv/bin/pytest "${command_tests[@]}"
# A fixed seed, so that whoever sees a failure is likely to see it again.
stage "fuzzers" fuzz asan 3 -seed=1

configure tsan
stage "TSan build" build tsan arithmetic_tests
# The thread sanitizer cannot start under the address randomisation of recent kernels.
unrandomised=()
if setarch -R true 2>/dev/null; then
  unrandomised=(setarch -R)
fi
stage "TSan tests" "${unrandomised[@]}" build-tsan/bin/arithmetic_tests --test-suite=threads

# These keep every processor busy, so they go last.
stage "ASan unit tests" ctest --test-dir build-asan --output-on-failure -j "$jobs" -L unit --no-tests=error
