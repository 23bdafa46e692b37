/* A 64-bit Cortex-A, run at EL1 on one core, for a board to build on. */
#ifndef THIMBLE_FIRMWARE_CORTEX_A_H
#define THIMBLE_FIRMWARE_CORTEX_A_H

#include <stdint.h>

typedef enum { CPU_CODE, CPU_RAM, CPU_READ_ONLY, CPU_UNCACHED_READ_ONLY, CPU_DEVICE } CpuMemory;

/* Addresses and sizes are multiples of 2 MiB, and `address` + `size` is at most 4 GiB. */
typedef struct {
  uintptr_t address, physical, size;
  CpuMemory kind;
} CpuMapping;

/* The board defines this: what to map besides the regions of memory.ld. A size of 0 ends it. */
extern const CpuMapping board_mappings[];

/* From the generic timer, whose frequency the boot loader has set. */
uint32_t cpu_clock_ms(void);

/* Until an interrupt is pending. None is ever taken. The virtual timer raises one after 50 ms, if
 * the board has enabled it in its interrupt controller. */
enum { CPU_TIMER_INTERRUPT = 27 };
void cpu_sleep(void);

/* Waits for every earlier access to memory or a device. */
void cpu_barrier(void);

/* Hands the status to an emulator or a debugger. Without one it is a fault. */
_Noreturn void cpu_semihosting_exit(int status);

#endif
