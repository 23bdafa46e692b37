/* The MPS2 AN500: a CMSDK UART and watchdog, and no flash that a program can write. */
#include "firmware/board.h"

#include "firmware/cpu/cortex_m/cpu.h"
#include "firmware/drivers/cmsdk.h"

enum { kUart = 0x40004000, kWatchdog = 0x40008000 };
enum { kClockHz = 25000000 };

void board_init(void) {
  cmsdk_uart_start(kUart, kClockHz);
  cpu_start_clock(kClockHz);
}

void board_halt(int status) { cpu_semihosting_exit(status); }

void board_put(char byte) { cmsdk_uart_put(kUart, byte); }

int board_get(void) { return cmsdk_uart_get(kUart); }

void board_idle(void) { cpu_sleep(); }

uint32_t board_clock_ms(void) { return cpu_clock_ms(); }

bool board_start_watchdog(uint32_t timeout_ms) {
  cmsdk_watchdog_start(kWatchdog, kClockHz, timeout_ms);
  return true;
}

void board_feed_watchdog(void) { cmsdk_watchdog_feed(kWatchdog); }

const thimble_flash* board_flash(void) { return NULL; }
