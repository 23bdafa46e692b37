/* Arm's MPS2 board with the AN500 image: a Cortex-M7. The MPU makes CODE and FILES read-only. */
MEMORY {
  CODE  (rx) : ORIGIN = 0x00000000, LENGTH = 4M  /* the first SSRAM */
  RAM   (rw) : ORIGIN = 0x20000000, LENGTH = 4M  /* the other two */
  FILES (r)  : ORIGIN = 0x60000000, LENGTH = 16M /* PSRAM */
}
link_stack_bytes = 16K;
