# shellcheck shell=bash disable=SC2034
preset=cortex-a
packages=(g++-aarch64-linux-gnu picolibc-aarch64-linux-gnu qemu-system-arm)
emulator=(qemu-system-aarch64 -M virt -cpu cortex-a53 -m 3G -device 'i6300esb,addr=1')
