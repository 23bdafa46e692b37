/* All that an image asks of a board: a console, a clock, a watchdog and storage.
 * docs/porting.md says how to write one. No function here may allocate, and none is called from an
 * interrupt. */
#ifndef THIMBLE_FIRMWARE_BOARD_H
#define THIMBLE_FIRMWARE_BOARD_H

#include "thimble.h"

/* Called once, with static memory ready and before anything is printed. */
void board_init(void);

/* Stops for good. The status is 0, or one of those in start.h. */
_Noreturn void board_halt(int status);

/* Sends a byte, and waits for room. A fault handler uses it, so it must need no interrupt. */
void board_put(char byte);

/* The next byte received, or -1 at once if there is none. */
int board_get(void);

/* Sleeps for at most 50 ms, and not past the arrival of a byte by more than a millisecond. It may
 * return early. */
void board_idle(void);

/* Since any fixed moment; it may wrap. */
uint32_t board_clock_ms(void);

/* Starts a watchdog, for good: `timeout_ms` without a feed then ends in a fault or a reset. It is
 * at most 120,000. False if there is none. A board that has none may leave out both functions. */
bool board_start_watchdog(uint32_t timeout_ms);

/* It is also called when the watchdog has not been started. */
void board_feed_watchdog(void);

/* Flash that the image may write, or NULL. Read-only storage is the FILES region of memory.ld. */
const thimble_flash* board_flash(void);

#endif
