#include "firmware/cpu/riscv/cpu.h"

#include <stdbool.h>

#include "firmware/start.h"

/* reset.S calls these. */
_Noreturn void cpu_start(void);
_Noreturn void cpu_fault(uintptr_t code, uintptr_t pc, uintptr_t address);

#define WRITE_CSR(name, value) __asm__ volatile("csrw " #name ", %0" : : "r"(value) : "memory")
#define SET_BOUND(entry, address) WRITE_CSR(pmpaddr##entry, (uintptr_t)(address) >> 2U)

/* An entry covers the addresses from the bound before it to its own, and the first that matches
 * decides. Only a locked entry binds machine mode. Devices match none, and so stay open. */
static void protect_memory(void) {
  enum { kLockedRange = 0x88, kRead = 1, kWrite = 2, kExecute = 4 };
  const uint32_t guard = kLockedRange;
  const uint32_t files = kLockedRange | kRead;
  const uint32_t code = files | kExecute;
  const uint32_t ram = files | kWrite;
  SET_BOUND(0, link_code_start);
  SET_BOUND(1, link_code_end);
  SET_BOUND(2, link_files_start);
  SET_BOUND(3, link_files_end);
  SET_BOUND(4, (uintptr_t)link_ram_start - STACK_GUARD_BYTES);
  SET_BOUND(5, link_ram_start);
  SET_BOUND(6, link_ram_end);
  /* A byte for each entry. */
  WRITE_CSR(pmpcfg0, code << 8U | files << 24U);
  WRITE_CSR(pmpcfg1, guard << 8U | ram << 16U);
}

void cpu_start(void) {
  protect_memory();
  start();
}

static bool is_between(uintptr_t address, const char* first, const char* end) {
  return address >= (uintptr_t)first && address < (uintptr_t)end;
}

/* The processor gives one code whether the PMP or the bus refused. */
static const char* why_refused(uintptr_t address) {
  const uintptr_t ram = (uintptr_t)link_ram_start;
  if (address < ram && ram - address <= STACK_GUARD_BYTES) return "stack overflow";
  const bool is_memory = is_between(address, link_code_start, link_code_end) ||
                         is_between(address, link_ram_start, link_ram_end) ||
                         is_between(address, link_files_start, link_files_end);
  return is_memory ? "access not allowed" : "no memory or device at the address";
}

void cpu_fault(uintptr_t code, uintptr_t pc, uintptr_t address) {
  enum { kFetch = 1, kIllegal = 2, kUnalignedLoad = 4, kLoad = 5, kUnalignedStore = 6, kStore = 7 };
  switch (code) {
    case kFetch:
    case kLoad:
    case kStore: report_fault(why_refused(address), code, pc, address);
    case kUnalignedLoad:
    case kUnalignedStore: report_fault("unaligned access", code, pc, address);
    case kIllegal: report_fault("undefined instruction", code, pc, 0);
    default: report_fault("unexpected exception", code, pc, 0);
  }
}

void cpu_sleep(void) { __asm__ volatile("wfi"); }
