#!/usr/bin/env bash
# Runs every linter, after tools/test.sh has built the command. The C++ tools' versions are fixed, because their verdicts differ from one to the
# next.
#   --long  the static analyzer follows five times as many paths
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tools/dev/common.sh
source tools/dev/common.sh

stage "linter packages" tools/install-deps.sh git clang-format-14 clang-tidy-22 shellcheck \
  g++-aarch64-linux-gnu g++-arm-linux-gnueabihf picolibc-aarch64-linux-gnu \
  gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi \
  gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf
pip_install 'ruff>=0.14,<0.15' 'mypy>=1.18,<2' 'nanobind>=3,<4'

# The fixtures of a release are never edited.
files() { git ls-files --cached --others --exclude-standard -z -- "$@" ':!tests/fixtures/releases/*/*'; }

quick_linters() {
  files '*.cpp' '*.hpp' '*.c' '*.h' | xargs -0 clang-format-14 --dry-run --Werror
  files '*.sh' .ci/run | xargs -0 shellcheck
  build/venv/bin/ruff check --no-cache
  build/venv/bin/ruff format --no-cache --check
  files '*.py' '*.pyi' ':!tests/tools' ':!tests/devices' | xargs -0 build/venv/bin/mypy --cache-dir build/mypy
}
stage "clang-format, shellcheck, ruff and mypy" quick_linters

# Debian has no actionlint, and conda-forge has.
lint_workflows() {
  local PATH=$PATH:$PWD/build/actionlint/bin
  if ! command -v actionlint >/dev/null && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/build/actionlint" -c conda-forge 'actionlint=1.7'
  fi
  if command -v actionlint >/dev/null; then
    actionlint .github/workflows/*.yml
  else
    echo "The workflows were NOT linted. Install actionlint, or micromamba to fetch it." >&2
    [[ -z ${CI:-} ]]
  fi
}
stage actionlint lint_workflows

# Each file is checked with the command that compiles it, for its own processor. The folders are the
# linter's own, so that it can run beside a build, and it cannot read GCC's precompiled headers.
configure_for_linting() {
  cmake --preset "$1" -B "build-lint/$1" -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DTHIMBLE_JOIN=OFF \
    "${@:2}" >/dev/null
  cmake --build "build-lint/$1" --target thimble_schemas >/dev/null
}
for preset in release aarch64-linux armv7-linux; do
  configure_for_linting "$preset" -DTHIMBLE_TESTS=ON
done
# A test includes this table, which the command makes.
cp build/tests/devices/light.h build-lint/release/tests/devices
export THIMBLE_CACHE=$PWD/build-lint/models
configure_for_linting cortex-a -DTHIMBLE_BOARD=virt -DTHIMBLE_IMAGE_MODEL="$PWD/tests/fixtures/llama" \
  -DTHIMBLE_IMAGE_DOCUMENTS="$PWD/tests/fixtures/museum" \
  -DTHIMBLE_IMAGE_EMBEDDER="$PWD/tests/fixtures/bert_embedder"
# The linter does not find the bare-metal compiler's C++ headers by itself.
headers=$(echo /usr/include/newlib/c++/*)
with_headers="-DCMAKE_CXX_FLAGS_RELEASE=-isystem $headers -isystem $headers/arm-none-eabi"
configure_for_linting cortex-m55 -DTHIMBLE_BOARD=mps3-an547 "$with_headers"
configure_for_linting cortex-m7 -DTHIMBLE_BOARD=mps2-an500 "$with_headers"
configure_for_linting riscv32 -DTHIMBLE_BOARD=virt-rv32
cmake -S tools/python -B build-lint/python -DPython_EXECUTABLE="$PWD/build/venv/bin/python" \
  -DTHIMBLE_JOIN=OFF -DCMAKE_EXPORT_COMPILE_COMMANDS=ON >/dev/null

nodes=4000
[[ ${1:-} != --long ]] || nodes=20000
arguments=(--nodes "$nodes")
in_build() {
  arguments+=(--build "build-lint/$1")
  mapfile -d '' -O "${#arguments[@]}" arguments < <(files "${@:2}")
}
cortex_m=('firmware/cpu/cortex_m/*.c' 'firmware/boards/mps3-an547/*.c')
cortex_m7=('firmware/cpu/cortex_m/*.c' 'firmware/boards/mps2-an500/*.c')
riscv=('firmware/cpu/riscv/*.c' 'firmware/boards/virt-rv32/*.c')
# The last two instantiate every template of backends/neon.
neon=(backends/backend.cpp backends/simd128/simd128.cpp backends/simd128/attend_codes.cpp)
in_build release '*.cpp' '*.c' ':!firmware' ':!tools/python' ':!tests/devices/claim_sdot.c' \
  ':!tests/devices/on_board'
in_build python 'tools/python/*.cpp'
in_build aarch64-linux "${neon[@]}"
in_build armv7-linux "${neon[@]}" tests/devices/claim_sdot.c
in_build cortex-a 'firmware/*.c' "${cortex_m[@]/#/:!}" "${cortex_m7[@]/#/:!}" "${riscv[@]/#/:!}"
in_build cortex-m55 "${cortex_m[@]}" backends/micro/helium.cpp 'tests/devices/on_board/*.c*'
in_build cortex-m7 "${cortex_m7[@]}" backends/micro/words.cpp
in_build riscv32 "${riscv[@]}"
stage clang-tidy build/venv/bin/python tools/dev/tidy.py "${arguments[@]}"
