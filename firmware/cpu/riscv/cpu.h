/* 32-bit RISC-V with floats and a PMP, run in machine mode on one hart, for a board to build on. */
#ifndef THIMBLE_FIRMWARE_RISCV_H
#define THIMBLE_FIRMWARE_RISCV_H

/* Until the machine timer's interrupt is pending. None is ever taken. */
void cpu_sleep(void);

#endif
