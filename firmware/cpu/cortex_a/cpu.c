#include "firmware/cpu/cortex_a/cpu.h"

#include "firmware/start.h"

/* reset.S calls it. */
_Noreturn void cpu_fault(uintptr_t stack);

void cpu_fault(uintptr_t stack) {
  enum { kUnknown = 0, kFetchAbort = 0x21, kDataAbort = 0x25, kPermission = 3 };
  uintptr_t syndrome = 0;
  uintptr_t pc = 0;
  uintptr_t address = 0;
  __asm__ volatile("mrs %0, esr_el1\n\tmrs %1, elr_el1\n\tmrs %2, far_el1"
                   : "=r"(syndrome), "=r"(pc), "=r"(address));
  const uintptr_t kind = syndrome >> 26U & 0x3FU;
  if (kind != kFetchAbort && kind != kDataAbort) {
    report_fault(kind == kUnknown ? "undefined instruction" : "unexpected exception", syndrome, pc,
                 0);
  }
  const char* cause = (syndrome >> 2U & 0xFU) == kPermission ? "access not allowed"
                                                             : "no memory or device at the address";
  /* One instruction can push 512 bytes below the stack pointer. */
  if (address < (uintptr_t)link_ram_start && address + 512 >= stack) cause = "stack overflow";
  report_fault(cause, syndrome, pc, address);
}

uint32_t cpu_clock_ms(void) {
  uint64_t count = 0;
  uint64_t hz = 0;
  __asm__ volatile("isb\n\tmrs %0, cntvct_el0\n\tmrs %1, cntfrq_el0" : "=r"(count), "=r"(hz));
  return hz < 1000 ? 0 : (uint32_t)(count / (hz / 1000));
}

void cpu_sleep(void) {
  uint64_t hz = 0;
  __asm__ volatile("mrs %0, cntfrq_el0" : "=r"(hz));
  __asm__ volatile("msr cntv_tval_el0, %0\n\tmsr cntv_ctl_el0, %1\n\tisb"
                   :
                   : "r"(hz / 20), "r"((uint64_t)1));
  __asm__ volatile("dsb sy\n\twfi\n\tmsr cntv_ctl_el0, xzr\n\tisb");
}

void cpu_barrier(void) { __asm__ volatile("dsb sy" : : : "memory"); }

void cpu_semihosting_exit(int status) {
  const uint64_t request[2] = {0x20026 /* the application ended */, (uint64_t)status};
  __asm__ volatile("mov x0, #0x18\n\tmov x1, %0\n\thlt 0xF000"
                   :
                   : "r"(request)
                   : "x0", "x1", "memory");
  for (;;) cpu_sleep();
}
