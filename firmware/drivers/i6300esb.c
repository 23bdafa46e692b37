#include "firmware/drivers/i6300esb.h"

#include "firmware/start.h"

/* Offsets in the configuration space, and then in the registers. */
enum { kIdentity = 0, kCommand = 4, kBaseAddress = 0x10, kSettings = 0x60, kLock = 0x68 };
enum { kFirstStage = 0, kSecondStage = 4, kReload = 0xC };

/* Both are 0 if there is no device. */
static struct { uintptr_t configuration, registers; } device;

/* Each write to a register must follow this. */
static void unlock(void) {
  *mmio16(device.registers + kReload) = 0x80;
  *mmio16(device.registers + kReload) = 0x86;
}

void i6300esb_init(uintptr_t configuration, uint32_t registers) {
  enum { kIntel6300Esb = 0x25AB8086, kDecodeMemory = 2, kTimedOut = 1 << 9 };
  if (*mmio(configuration + kIdentity) != kIntel6300Esb) return;
  device.configuration = configuration;
  device.registers = registers;
  *mmio(configuration + kBaseAddress) = registers;
  *mmio16(configuration + kCommand) = kDecodeMemory;

  if ((*mmio16(registers + kReload) & kTimedOut) == 0) return;
  unlock();
  *mmio16(registers + kReload) = kTimedOut;
  report_fault(FAULT_WATCHDOG, 0, 0, 0);
}

bool i6300esb_start(uint32_t timeout_ms) {
  enum { kNoInterrupt = 3, kEnableForGood = 3, kTickMicroseconds = 983 };
  if (device.registers == 0) return false;
  *mmio16(device.configuration + kSettings) = kNoInterrupt;
  /* It counts down twice before it resets the board. */
  const uint32_t ticks = timeout_ms * 1000 / kTickMicroseconds / 2 + 1;
  unlock();
  *mmio(device.registers + kFirstStage) = ticks;
  unlock();
  *mmio(device.registers + kSecondStage) = ticks;
  *mmio8(device.configuration + kLock) = kEnableForGood;
  return true;
}

void i6300esb_feed(void) {
  enum { kRestart = 1 << 8 };
  if (device.registers == 0) return;
  unlock();
  *mmio16(device.registers + kReload) = kRestart;
}
