/* Where the virt board's devices are. */
#ifndef THIMBLE_FIRMWARE_VIRT_MAP_H
#define THIMBLE_FIRMWARE_VIRT_MAP_H

enum {
  kFlash = 0x04000000, /* the second bank; the first is for a boot ROM */
  kFlashBytes = 0x04000000,
  kInterruptDistributor = 0x08000000,
  kInterruptInterface = 0x08010000,
  kUart = 0x09000000,
  kPciWindow = 0x10000000,
  kPciConfiguration = 0x30000000, /* where the MMU puts it */
  kPciSlotBytes = 0x8000,
  /* The flash again, but mapped as a device, so that commands reach it one by one and in order. */
  kFlashCommands = 0x20000000
};
#define PCI_CONFIGURATION_PHYSICAL 0x4010000000

#endif
