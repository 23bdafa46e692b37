#include "firmware/start.h"

#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/watchdog.h"

extern char link_data_start[], link_data_end[], link_data_source[];
extern char link_bss_start[], link_bss_end[];
typedef void (*Constructor)(void);
extern const Constructor link_constructors_start[], link_constructors_end[];

int main(void);

static const uint32_t kPaint = 0xA5C3E187;

static size_t bytes_between(const void* first, const void* last) {
  return (uintptr_t)last - (uintptr_t)first;
}

/* From `lowest` up to this function's own frame. */
static void fill_stack(uintptr_t lowest, uint32_t word) {
  uintptr_t in_use = 0;
#ifdef __riscv
  __asm__ volatile("mv %0, sp" : "=r"(in_use));
#else
  __asm__ volatile("mov %0, sp" : "=r"(in_use));
#endif
  for (uintptr_t at = lowest; at < in_use; at += 4) *mmio(at) = word;
}

void wipe_unused_stack(void) { fill_stack((uintptr_t)link_stack_top - stack_used_bytes(), 0); }

size_t stack_used_bytes(void) {
  uintptr_t at = (uintptr_t)link_ram_start;
  while (*mmio(at) == kPaint) at += 4;
  return (uintptr_t)link_stack_top - at;
}

size_t stack_bytes(void) { return bytes_between(link_ram_start, link_stack_top); }

size_t ram_used_bytes(void) { return bytes_between(link_ram_start, link_bss_end); }

void start(void) {
  __builtin_memcpy(link_data_start, link_data_source,
                   bytes_between(link_data_start, link_data_end));
  __builtin_memset(link_bss_start, 0, bytes_between(link_bss_start, link_bss_end));
  fill_stack((uintptr_t)link_ram_start, kPaint);
  board_init();
  for (const Constructor* next = link_constructors_start;
       (uintptr_t)next < (uintptr_t)link_constructors_end; ++next) {
    (*next)();
  }
  board_halt(main());
}

void report_peaks(void) {
  print("\nlongest step: %zu ms\n", (size_t)longest_step_ms());
  print("stack: %zu of %zu bytes used\n", stack_used_bytes(), stack_bytes());
}

void report_fault(const char* cause, uintptr_t code, uintptr_t pc, uintptr_t address) {
  print("\nfault: %s (code 0x%llx, pc 0x%llx, address 0x%llx)\n", cause, (unsigned long long)code,
        (unsigned long long)pc, (unsigned long long)address);
  board_halt(HALT_FAULT);
}
