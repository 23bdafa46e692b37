/* The board's watchdog, and a record of how close an image came to starving it. */
#ifndef THIMBLE_FIRMWARE_WATCHDOG_H
#define THIMBLE_FIRMWARE_WATCHDOG_H

#include <stdint.h>

/* From now on, `timeout_ms` without a feed is a fault. With 0, steps are only timed. */
void start_watchdog(uint32_t timeout_ms);

/* Call it after each bounded piece of work. read_line calls it while it waits. */
void feed_watchdog(void);

/* board_idle, with a feed before it. The sleep does not count as work. */
void feed_watchdog_and_idle(void);

/* The longest time between two feeds. */
uint32_t longest_step_ms(void);

#endif
