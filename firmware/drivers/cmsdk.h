/* The UART and the watchdog of Arm's Cortex-M System Design Kit. `base` is a device's address. */
#ifndef THIMBLE_FIRMWARE_CMSDK_H
#define THIMBLE_FIRMWARE_CMSDK_H

#include "firmware/start.h"

enum { kUartData = 0, kUartState = 4, kUartControl = 8, kUartDivisor = 0x10 };
enum { kWatchdogLoad = 0, kWatchdogControl = 8, kWatchdogClear = 0xC, kWatchdogLock = 0xC00 };

static inline void cmsdk_uart_start(uintptr_t base, uint32_t clock_hz) {
  enum { kBaud = 115200, kSendAndReceive = 3 };
  *mmio(base + kUartDivisor) = clock_hz / kBaud;
  *mmio(base + kUartControl) = kSendAndReceive;
}

static inline void cmsdk_uart_put(uintptr_t base, char byte) {
  enum { kTransmitterFull = 1 };
  while ((*mmio(base + kUartState) & kTransmitterFull) != 0) {
  }
  *mmio(base + kUartData) = (unsigned char)byte;
}

static inline int cmsdk_uart_get(uintptr_t base) {
  enum { kReceiverFull = 2 };
  if ((*mmio(base + kUartState) & kReceiverFull) == 0) return -1;
  return (int)(*mmio(base + kUartData) & 0xFFU);
}

/* The registers are locked between writes, so that a stray one cannot stop the watchdog. */
static inline void cmsdk_watchdog_write(uintptr_t base, uintptr_t offset, uint32_t value) {
  *mmio(base + kWatchdogLock) = 0x1ACCE551;
  *mmio(base + offset) = value;
  *mmio(base + kWatchdogLock) = 0;
}

/* After `timeout_ms` it raises the NMI, and after as long again it resets the board. */
static inline void cmsdk_watchdog_start(uintptr_t base, uint32_t clock_hz, uint32_t timeout_ms) {
  enum { kInterruptAndReset = 3 };
  cmsdk_watchdog_write(base, kWatchdogLoad, (uint32_t)((uint64_t)clock_hz * timeout_ms / 1000));
  cmsdk_watchdog_write(base, kWatchdogControl, kInterruptAndReset);
}

static inline void cmsdk_watchdog_feed(uintptr_t base) {
  cmsdk_watchdog_write(base, kWatchdogClear, 1);
}

#endif
