#!/usr/bin/env bash
# Installs what is missing, cross-builds, and tests the builds and the firmware under qemu, and the
# packages. It needs an x86-64 host.
#   --long  also the real model on every emulated processor and board
# Other arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

if [[ $(uname -m) != x86_64 ]]; then
  echo "The device tests compare emulated processors with an x86-64 host, which this is not." >&2
  exit 1
fi
jobs=$(nproc)
werror=${CI:+ON}

build() {
  cmake --preset "$@" -DTHIMBLE_WERROR="${werror:-OFF}"
  cmake --build --preset "$1" -j "$jobs"
}

tools/install-deps.sh python3-venv git clang pkg-config dpkg-dev file qemu-user qemu-system-arm \
  g++-aarch64-linux-gnu g++-arm-linux-gnueabihf picolibc-aarch64-linux-gnu \
  gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi
build release
build aarch64-linux -DTHIMBLE_TESTS=ON
build armv7-linux -DTHIMBLE_TESTS=ON
build cortex-a -DTHIMBLE_BOARD=virt -DTHIMBLE_IMAGE_MODEL=
build cortex-m55 -DTHIMBLE_BOARD=mps3-an547 -DTHIMBLE_IMAGE_MODEL=

[[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
flock build/venv build/venv/bin/pip install --quiet -r tests/devices/requirements.txt
build/venv/bin/pytest tests/devices --numprocesses "$jobs" --dist loadgroup "$@"
