#!/usr/bin/env bash
# Runs every linter, after tools/test.sh has made the build folder. The C++ tools' versions are
# fixed, because their verdicts differ from one to the next.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

tools/install-deps.sh git clang-format-14 clang-22 clang-tidy-22 shellcheck \
  g++-aarch64-linux-gnu g++-arm-linux-gnueabihf picolibc-aarch64-linux-gnu \
  gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi
flock build/venv build/venv/bin/pip install --quiet 'ruff>=0.14,<0.15' 'mypy>=1.18,<2'

# The fixtures of a release are never edited.
files() { git ls-files --cached --others --exclude-standard -z -- "$@" ':!tests/fixtures/releases/*/*'; }

files '*.cpp' '*.hpp' '*.c' '*.h' | xargs -0 clang-format-14 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck
build/venv/bin/ruff check --no-cache
build/venv/bin/ruff format --no-cache --check
files '*.py' ':!tests/tools' ':!tests/devices' | xargs -0 build/venv/bin/mypy --cache-dir build/mypy

# Each file is checked with the command that compiles it, for its own processor. The folders are the
# linter's own, so that it can run beside a build.
configure() {
  cmake --preset "$1" -B "build-lint/$1" "${@:2}" >/dev/null
  cp build/generated/*_generated.h "build-lint/$1/generated"
}
for preset in aarch64-linux armv7-linux; do
  configure "$preset" -DTHIMBLE_TESTS=ON
done
export THIMBLE_CACHE=$PWD/build-lint/models
configure cortex-a -DTHIMBLE_BOARD=virt -DTHIMBLE_IMAGE_MODEL="$PWD/tests/fixtures/llama"
configure cortex-m55 -DTHIMBLE_BOARD=mps3-an547

# clang-tidy reads only its own compiler's precompiled headers.
configure release -G 'Unix Makefiles' -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22
for folder in . tools tools/schema tools/serve tests; do
  make -s -C "build-lint/release/$folder" cmake_pch.hxx.pch >/dev/null
done

# Prints two arguments of clang-tidy for each file.
in_build() {
  files "${@:2}" | while IFS= read -r -d '' file; do
    printf '%s\0' "-p=build-lint/$1" "$file"
  done
}
cortex_m=('firmware/cpu/cortex_m/*.c' 'firmware/boards/mps3-an547/*.c')
# The second instantiates every template of backends/neon.
neon=(backends/backend.cpp backends/simd128/attend.cpp)
{
  in_build release '*.cpp' '*.c' ':!firmware' ':!tests/devices/claim_sdot.c'
  in_build aarch64-linux "${neon[@]}"
  in_build armv7-linux "${neon[@]}" tests/devices/claim_sdot.c
  in_build cortex-a 'firmware/*.c' "${cortex_m[@]/#/:!}"
  in_build cortex-m55 "${cortex_m[@]}"
} | xargs -0 -n 2 -P "$(nproc)" clang-tidy-22 --quiet
