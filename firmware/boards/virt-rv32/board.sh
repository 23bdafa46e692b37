# shellcheck shell=bash disable=SC2034
preset=riscv32
packages=(gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf libstdc++-arm-none-eabi-dev
  qemu-system-misc)
emulator=(qemu-system-riscv32 -M virt -m 1G -bios none -device 'i6300esb,addr=1')
