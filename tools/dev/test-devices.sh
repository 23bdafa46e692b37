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
# shellcheck source=tools/dev/common.sh
source tools/dev/common.sh

stage "device packages" tools/install-deps.sh git clang pkg-config dpkg-dev file qemu-user \
  qemu-system-arm g++-aarch64-linux-gnu g++-arm-linux-gnueabihf picolibc-aarch64-linux-gnu \
  gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi \
  qemu-system-misc g++-riscv64-linux-gnu gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf
stage "device Python packages" pip_install -r tests/devices/requirements.txt

configure release
configure aarch64-linux -DTHIMBLE_TESTS=ON
configure armv7-linux -DTHIMBLE_TESTS=ON
configure riscv64-linux -DTHIMBLE_TESTS=ON
configure cortex-a -DTHIMBLE_BOARD=virt -DTHIMBLE_IMAGE_MODEL= -DTHIMBLE_IMAGE_DOCUMENTS=
configure cortex-m55 -DTHIMBLE_BOARD=mps3-an547 -DTHIMBLE_IMAGE_MODEL= -DTHIMBLE_IMAGE_DOCUMENTS=
configure cortex-m7 -DTHIMBLE_BOARD=mps2-an500 -DTHIMBLE_IMAGE_MODEL= -DTHIMBLE_IMAGE_DOCUMENTS=
configure riscv32 -DTHIMBLE_BOARD=virt-rv32 -DTHIMBLE_IMAGE_MODEL= -DTHIMBLE_IMAGE_DOCUMENTS=
for preset in release aarch64-linux armv7-linux riscv64-linux cortex-a cortex-m55 cortex-m7 riscv32; do
  stage "$preset build" build "$preset"
done
stage "device tests" build/venv/bin/pytest tests/devices --numprocesses "$jobs" --dist loadgroup "$@"
