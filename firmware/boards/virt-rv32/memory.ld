/* qemu's RISC-V virt board with 1 GiB of RAM, of which the PMP makes CODE and FILES read-only. The
 * last 32 MiB are left for the device tree. */
MEMORY {
  CODE  (rx) : ORIGIN = 0x80000000, LENGTH = 2M
  RAM   (rw) : ORIGIN = 0x82000000, LENGTH = 32M
  FILES (r)  : ORIGIN = 0x84000000, LENGTH = 928M
}
link_stack_bytes = 16K;
