/* Intel's 6300ESB watchdog, a PCI device that qemu can add to its virt boards. */
#ifndef THIMBLE_FIRMWARE_I6300ESB_H
#define THIMBLE_FIRMWARE_I6300ESB_H

#include <stdbool.h>
#include <stdint.h>

/* `configuration` is the address of the device's PCI configuration space, and `registers` is a free
 * one in the bus's memory window. If the watchdog caused the last reset, this reports a fault. */
void i6300esb_init(uintptr_t configuration, uint32_t registers);

/* False if the device is not there. */
bool i6300esb_start(uint32_t timeout_ms);
void i6300esb_feed(void);

#endif
