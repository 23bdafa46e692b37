#!/usr/bin/env bash
# Runs the tests under the address, undefined-behaviour and thread sanitizers.
#   --units  without the command's tests, which take as long again and need tools/test.sh to have run
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

jobs=$(nproc)
werror=${CI:+ON}

tools/install-deps.sh clang libclang-rt-dev
for preset in asan tsan; do
  cmake --preset "$preset" -DTHIMBLE_WERROR="${werror:-OFF}"
done
cmake --build --preset asan -j "$jobs" --target unit_tests
ctest --test-dir build-asan --output-on-failure -j "$jobs" -L unit --no-tests=error
if [[ ${1:-} != --units ]]; then
  cmake --build --preset asan -j "$jobs"
  THIMBLE_BUILD=build-asan build/venv/bin/pytest \
    --ignore-glob '*/test_real_*.py' --ignore-glob '*/test_page.py'
fi

cmake --build --preset tsan -j "$jobs" --target arithmetic_tests
# The thread sanitizer cannot start under the address randomisation of recent kernels.
unrandomised=()
if setarch -R true 2>/dev/null; then
  unrandomised=(setarch -R)
fi
"${unrandomised[@]}" build-tsan/bin/arithmetic_tests --test-suite=threads
