/* What every processor does between its own reset code and main, and after a fault. */
#ifndef THIMBLE_FIRMWARE_START_H
#define THIMBLE_FIRMWARE_START_H

#include <stddef.h>
#include <stdint.h>

/* Statuses for board_halt. */
enum { HALT_REFUSED = 1, HALT_FAULT = 3 };

/* The cause to report when the watchdog bites. */
#define FAULT_WATCHDOG "the watchdog was not fed"

/* A processor with no limit on its stack forbids this much below RAM. No frame is as large. */
enum { STACK_GUARD_BYTES = 32 << 10 };

/* From sections.ld. The stack is the first thing in RAM and grows down, out of it. */
extern char link_code_start[], link_code_end[];
extern char link_ram_start[], link_ram_end[];
extern char link_files_start[], link_files_end[];
extern char link_stack_top[];

/* Needs a stack and working floats, and unaligned access unless the compiler was told to make none.
 */
_Noreturn void start(void);

/* Prints the cause, the processor's own code for it and where it happened, and halts. */
_Noreturn void report_fault(const char* cause, uintptr_t code, uintptr_t pc, uintptr_t address);

/* Prints the most stack that was used and the longest step, for an image that is about to halt. */
void report_peaks(void);

/* Zeroes what calls that have returned left on the stack. */
void wipe_unused_stack(void);

/* The most stack that was ever in use. */
size_t stack_used_bytes(void);
size_t stack_bytes(void);

/* The stack and all static data, which is all the RAM that an image uses. */
size_t ram_used_bytes(void);

/* A device's register of 32, 16 or 8 bits. */
static inline volatile uint32_t* mmio(uintptr_t address) {
  return (volatile uint32_t*)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline volatile uint16_t* mmio16(uintptr_t address) {
  return (volatile uint16_t*)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline volatile uint8_t* mmio8(uintptr_t address) {
  return (volatile uint8_t*)address; /* NOLINT(performance-no-int-to-ptr) */
}

#endif
