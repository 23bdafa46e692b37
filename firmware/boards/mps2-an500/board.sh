# shellcheck shell=bash disable=SC2034
preset=cortex-m7
packages=(gcc-arm-none-eabi libstdc++-arm-none-eabi-dev picolibc-arm-none-eabi qemu-system-arm)
emulator=(qemu-system-arm -M mps2-an500)
