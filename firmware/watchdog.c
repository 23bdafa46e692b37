#include "firmware/watchdog.h"

#include "firmware/board.h"
#include "firmware/console.h"

static uint32_t step_began_ms, longest_ms;

/* A board with no watchdog leaves these two out. */
__attribute__((weak)) bool board_start_watchdog(uint32_t timeout_ms) {
  (void)timeout_ms;
  return false;
}

__attribute__((weak)) void board_feed_watchdog(void) {}

void start_watchdog(uint32_t timeout_ms) {
  if (timeout_ms > 0 && !board_start_watchdog(timeout_ms)) {
    print("warning: this board has no watchdog\n");
  }
  step_began_ms = board_clock_ms();
}

void feed_watchdog(void) {
  board_feed_watchdog();
  const uint32_t now_ms = board_clock_ms();
  if (now_ms - step_began_ms > longest_ms) longest_ms = now_ms - step_began_ms;
  step_began_ms = now_ms;
}

void feed_watchdog_and_idle(void) {
  feed_watchdog();
  board_idle();
  step_began_ms = board_clock_ms();
}

uint32_t longest_step_ms(void) { return longest_ms; }
