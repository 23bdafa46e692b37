#include "firmware/cpu/cortex_m/cpu.h"

#include "firmware/start.h"

/* reset.S calls these. */
_Noreturn void cpu_start(void);
_Noreturn void cpu_fault(uintptr_t pc);
void cpu_tick(void);

#define SYST_CSR (*mmio(0xE000E010))
#define SYST_RVR (*mmio(0xE000E014))
#define SYST_CVR (*mmio(0xE000E018))
#define ICSR (*mmio(0xE000ED04))
#define VTOR (*mmio(0xE000ED08))
#define CCR (*mmio(0xE000ED14))
#define CFSR (*mmio(0xE000ED28))
#define MMFAR (*mmio(0xE000ED34))
#define BFAR (*mmio(0xE000ED38))
#define CLIDR (*mmio(0xE000ED78))
#define CCSIDR (*mmio(0xE000ED80))
#define CSSELR (*mmio(0xE000ED84))
#define ICIALLU (*mmio(0xE000EF50))
#define DCISW (*mmio(0xE000EF60))

static volatile uint32_t ticks;

static void synchronise(void) { __asm__ volatile("dsb\n\tisb" : : : "memory"); }

static void enable_caches(void) {
  enum { kHasData = 2, kData = 1 << 16, kInstructions = 1 << 17 };
  enum { kLoopsAndBranches = __ARM_ARCH >= 8 ? 1 << 19 : 0 };
  /* If a boot loader left the data cache on, invalidating it would lose what was written. */
  if ((CLIDR & kHasData) != 0 && (CCR & kData) == 0) {
    CSSELR = 0;
    synchronise();
    const uint32_t geometry = CCSIDR;
    for (uint32_t set = 0; set <= (geometry >> 13U & 0x7FFFU); ++set) {
      for (uint32_t way = 0; way <= (geometry >> 3U & 3U); ++way) DCISW = way << 30U | set << 5U;
    }
  }
  ICIALLU = 0;
  synchronise();
  CCR |= kData | kInstructions | kLoopsAndBranches;
  synchronise();
}

void cpu_start(void) {
  VTOR = (uintptr_t)link_code_start;
  cpu_protect_memory();
#ifndef __ARM_FEATURE_UNALIGNED
  /* The compiler was told to make no unaligned access, so hold it to that. */
  enum { kTrapUnaligned = 1 << 3 };
  CCR |= kTrapUnaligned;
#endif
  synchronise();
  enable_caches();
  start();
}

void cpu_fault(uintptr_t pc) {
  enum {
    kMemory = 0x3F,
    kMemoryAddress = 0x80,
    kBus = 0x3F00,
    kBusAddress = 0x8000,
    kInstruction = 0xF0000,
    kUnaligned = 0x1000000,
    kStack = 0x101010 /* past its limit, or an exception's frame could not be pushed */
  };
  enum { kActiveException = 0x1FF, kNmi = 2 };
  const uint32_t status = CFSR;
  const char* cause = "unexpected exception";
  if ((status & kBus) != 0) cause = "no memory or device at the address";
  if ((status & kMemory) != 0) cause = "access not allowed";
  if ((status & kInstruction) != 0) cause = "undefined instruction";
  if ((status & kUnaligned) != 0) cause = "unaligned access";
  if ((status & kStack) != 0) cause = "stack overflow";
  if ((ICSR & kActiveException) == kNmi) cause = FAULT_WATCHDOG;
  uintptr_t address = 0;
  if ((status & kBusAddress) != 0) address = BFAR;
  if ((status & kMemoryAddress) != 0) address = MMFAR;
  /* A full stack had no room for the pc. */
  report_fault(cause, status, (status & kStack) != 0 ? 0 : pc, address);
}

void cpu_start_clock(uint32_t processor_hz) {
  SYST_RVR = processor_hz / 1000 - 1;
  SYST_CVR = 0;
  SYST_CSR = 7; /* on, with its interrupt, from the processor's clock */
}

void cpu_tick(void) { ++ticks; }

uint32_t cpu_clock_ms(void) { return ticks; }

void cpu_sleep(void) { __asm__ volatile("wfi"); }

void cpu_semihosting_exit(int status) {
  const uint32_t request[2] = {0x20026 /* the application ended */, (uint32_t)status};
  __asm__ volatile("movs r0, #0x20\n\tmov r1, %0\n\tbkpt 0xAB"
                   :
                   : "r"(request)
                   : "r0", "r1", "cc", "memory");
  for (;;) cpu_sleep();
}
