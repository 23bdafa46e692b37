/* Gives each region of memory.ld its rights. Devices keep the default map. Memory is write-back and
 * not shareable, as the M7 and the M55 would then not cache it. */
#include "firmware/cpu/cortex_m/cpu.h"
#include "firmware/start.h"

#define MPU_TYPE (*mmio(0xE000ED90))
#define MPU_CTRL (*mmio(0xE000ED94))
#define MPU_RNR (*mmio(0xE000ED98))
#define MPU_RBAR (*mmio(0xE000ED9C))
#define MPU_RLAR_OR_RASR (*mmio(0xE000EDA0))
#define MPU_MAIR0 (*mmio(0xE000EDC0))

#if __ARM_ARCH >= 8

enum { kNoExecute = 1, kReadWrite = 0, kReadOnly = 4 };

static void set_region(uint32_t number, uintptr_t first, uintptr_t end, uint32_t access) {
  enum { kWriteBack = 0xFF, kEnabled = 1 };
  MPU_MAIR0 = kWriteBack;
  MPU_RNR = number;
  MPU_RBAR = first | access;
  MPU_RLAR_OR_RASR = (end - 32) | kEnabled;
}

#else

enum { kNoExecute = 1 << 28, kReadWrite = 3 << 24, kReadOnly = 6 << 24 };

/* A region of Armv7-M is an aligned power of two, whose eighths can be left out. This takes the
 * eighths that the range touches. Where regions overlap, the higher number decides. */
static void set_region(uint32_t number, uintptr_t first, uintptr_t end, uint32_t access) {
  enum { kWriteBack = 0xB << 16, kEnabled = 1 };
  const uintptr_t last = end - 1;
  const uint32_t size_bits = 32 - (uint32_t)__builtin_clz((first ^ last) | 0xFFU);
  const uint32_t eighth_bits = size_bits - 3;
  const uint32_t first_eighth = first >> eighth_bits & 7U;
  const uint32_t last_eighth = last >> eighth_bits & 7U;
  const uint32_t left_out = ~((2U << last_eighth) - (1U << first_eighth)) & 0xFFU;
  MPU_RNR = number;
  MPU_RBAR = (first >> eighth_bits & ~7U) << eighth_bits;
  MPU_RLAR_OR_RASR = access | kWriteBack | left_out << 8U | (size_bits - 1) << 1U | kEnabled;
}

#endif

void cpu_protect_memory(void) {
  enum { kEnable = 1, kDefaultMap = 4 };
  MPU_CTRL = 0;
  for (uint32_t number = 0; number < (MPU_TYPE >> 8U & 0xFFU); ++number) {
    MPU_RNR = number;
    MPU_RLAR_OR_RASR = 0;
  }
  const uintptr_t ram = (uintptr_t)link_ram_start;
#if __ARM_ARCH < 8
  /* There is no register for the stack's limit. */
  set_region(0, ram - STACK_GUARD_BYTES, ram, kNoExecute);
#endif
  set_region(1, (uintptr_t)link_files_start, (uintptr_t)link_files_end, kReadOnly | kNoExecute);
  set_region(2, (uintptr_t)link_code_start, (uintptr_t)link_code_end, kReadOnly);
  set_region(3, ram, (uintptr_t)link_ram_end, kReadWrite | kNoExecute);
  MPU_CTRL = kEnable | kDefaultMap;
}
