/* The virt board's NOR flash: two 16-bit chips side by side, with Intel's CFI commands. */
#include "firmware/board.h"
#include "firmware/boards/virt/map.h"
#include "firmware/cpu/cortex_a/cpu.h"
#include "firmware/start.h"
#include "firmware/watchdog.h"

enum { kEraseBytes = 256 << 10, kPageBytes = 4096, kTimeoutMs = 10000, kTimedOut = 0x100 };
enum {
  kErase = 0x20,
  kProgram = 0x40,
  kClear = 0x50,
  kUnlock = 0x60,
  kConfirm = 0xD0,
  kRead = 0xFF
};

static uint32_t page_buffer[kPageBytes / 4];

static uint32_t for_both_chips(uint32_t bits) { return bits << 16U | bits; }

/* Gives a command and its operand, and returns the error bits of the chips' status. */
static int32_t run(size_t offset, uint32_t command, uint32_t operand) {
  enum { kReady = 0x80, kErrors = 0x3A };
  volatile uint32_t* word = mmio(kFlashCommands + offset);
  *word = for_both_chips(command);
  *word = operand;
  const uint32_t began = board_clock_ms();
  uint32_t status = 0;
  while (((status = *word) & for_both_chips(kReady)) != for_both_chips(kReady)) {
    if (board_clock_ms() - began > kTimeoutMs) return kTimedOut;
  }
  return (int32_t)((status | status >> 16U) & kErrors);
}

/* Makes the flash read as memory again. */
static int32_t finish(size_t offset, int32_t result) {
  if (result != 0) *mmio(kFlashCommands + offset) = for_both_chips(kClear);
  *mmio(kFlashCommands + offset) = for_both_chips(kRead);
  cpu_barrier();
  /* One step of a save erases and programs many times. */
  feed_watchdog();
  return result;
}

static int32_t erase(void* user, size_t offset) {
  (void)user;
  int32_t result = run(offset, kUnlock, for_both_chips(kConfirm));
  if (result == 0) result = run(offset, kErase, for_both_chips(kConfirm));
  return finish(offset, result);
}

static int32_t program(void* user, size_t offset, const void* page) {
  (void)user;
  const uint32_t* words = page;
  int32_t result = 0;
  for (size_t i = 0; i < kPageBytes / 4 && result == 0; ++i) {
    result = run(offset + 4 * i, kProgram, words[i]);
  }
  return finish(offset, result);
}

const thimble_flash* board_flash(void) {
  static const thimble_flash flash = {
      .struct_size = sizeof flash,
      .base = (const void*)kFlash, /* NOLINT(performance-no-int-to-ptr) */
      .size = kFlashBytes,
      .erase_bytes = kEraseBytes,
      .page_bytes = kPageBytes,
      .page_buffer = page_buffer,
      .erase = erase,
      .program = program};
  return &flash;
}
