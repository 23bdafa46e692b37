/* Armv7E-M or Armv8.1-M with floats and an MPU, as in the Cortex-M7 and M55, for a board to build
 * on. The NMI is taken to be the watchdog's. */
#ifndef THIMBLE_FIRMWARE_CORTEX_M_H
#define THIMBLE_FIRMWARE_CORTEX_M_H

#include <stdint.h>

/* Sets up the MPU from memory.ld. It is called before `start`. */
void cpu_protect_memory(void);

/* Has SysTick interrupt every millisecond. */
void cpu_start_clock(uint32_t processor_hz);
uint32_t cpu_clock_ms(void);

/* Until the next interrupt. */
void cpu_sleep(void);

/* Hands the status to an emulator or a debugger. Without one it is a fault. */
_Noreturn void cpu_semihosting_exit(int status);

#endif
