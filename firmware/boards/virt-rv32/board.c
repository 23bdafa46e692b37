/* qemu's RISC-V virt board: a 16550 UART, the CLINT's timer, and a watchdog in PCI slot 1. */
#include "firmware/board.h"

#include "firmware/cpu/riscv/cpu.h"
#include "firmware/drivers/i6300esb.h"
#include "firmware/start.h"

#define FINISHER (*mmio(0x00100000))
#define ALARM_LOW (*mmio(0x02004000))
#define ALARM_HIGH (*mmio(0x02004004))
#define TIME_LOW (*mmio(0x0200BFF8))
#define TIME_HIGH (*mmio(0x0200BFFC))
#define UART_DATA (*mmio8(0x10000000))
#define UART_LINE (*mmio8(0x10000003))
#define UART_STATE (*mmio8(0x10000005))

enum { kWatchdogConfiguration = 0x30008000, kPciWindow = 0x40000000 };
enum { kTicksPerMs = 10000, kReceived = 1, kTransmitterEmpty = 1 << 5 };

void board_init(void) {
  /* 8 bits. The FIFO stays off: qemu drops a byte that has already come when it is turned on. */
  UART_LINE = 3;
  i6300esb_init(kWatchdogConfiguration, kPciWindow);
}

void board_halt(int status) {
  enum { kPass = 0x5555, kFail = 0x3333 };
  FINISHER = status == 0 ? kPass : (uint32_t)status << 16U | kFail;
  for (;;) cpu_sleep();
}

void board_put(char byte) {
  while ((UART_STATE & kTransmitterEmpty) == 0) {
  }
  UART_DATA = (uint8_t)byte;
}

int board_get(void) { return (UART_STATE & kReceived) != 0 ? UART_DATA : -1; }

static uint64_t ticks(void) {
  for (;;) {
    const uint32_t high = TIME_HIGH;
    const uint32_t low = TIME_LOW;
    if (TIME_HIGH == high) return (uint64_t)high << 32U | low;
  }
}

void board_idle(void) {
  const uint64_t alarm = ticks() + kTicksPerMs;
  ALARM_HIGH = (uint32_t)(alarm >> 32U);
  ALARM_LOW = (uint32_t)alarm;
  cpu_sleep();
}

uint32_t board_clock_ms(void) { return (uint32_t)(ticks() / kTicksPerMs); }

bool board_start_watchdog(uint32_t timeout_ms) { return i6300esb_start(timeout_ms); }

void board_feed_watchdog(void) { i6300esb_feed(); }

const thimble_flash* board_flash(void) { return NULL; }
