/* qemu's virt board: a PL011 UART, a watchdog in PCI slot 1, and a GICv2, which only wakes the
 * core. */
#include "firmware/board.h"

#include "firmware/boards/virt/map.h"
#include "firmware/cpu/cortex_a/cpu.h"
#include "firmware/drivers/i6300esb.h"
#include "firmware/start.h"

#define UART_DATA (*mmio(kUart))
#define UART_FLAGS (*mmio(kUart + 0x18))
#define UART_DIVISOR (*mmio(kUart + 0x24))
#define UART_FRACTION (*mmio(kUart + 0x28))
#define UART_LINE (*mmio(kUart + 0x2C))
#define UART_CONTROL (*mmio(kUart + 0x30))
#define UART_INTERRUPTS (*mmio(kUart + 0x38))

enum { kReceiverEmpty = 1 << 4, kTransmitterFull = 1 << 5, kUartInterrupt = 33 };

const CpuMapping board_mappings[] = {
    {kFlash, kFlash, kFlashBytes, CPU_UNCACHED_READ_ONLY},
    {kFlashCommands, kFlash, kFlashBytes, CPU_DEVICE},
    {kInterruptDistributor, kInterruptDistributor, 0x200000, CPU_DEVICE},
    {kUart, kUart, 0x200000, CPU_DEVICE},
    {kPciWindow, kPciWindow, 0x200000, CPU_DEVICE},
    {kPciConfiguration, PCI_CONFIGURATION_PHYSICAL, 0x200000, CPU_DEVICE},
    {0}};

void board_init(void) {
  UART_DIVISOR = 13; /* 115,200 baud from 24 MHz */
  UART_FRACTION = 1;
  /* 8 bits. The FIFO stays off: qemu drops a byte that has already come when it is turned on. */
  UART_LINE = 0x60;
  UART_CONTROL = 0x301;
  UART_INTERRUPTS = 1 << 4; /* on receiving */

  *mmio(kInterruptDistributor + 0x800 + kUartInterrupt / 4 * 4) = 0x01010101; /* to core 0 */
  *mmio(kInterruptDistributor + 0x100 + kUartInterrupt / 32 * 4) = 1U << kUartInterrupt % 32U;
  *mmio(kInterruptDistributor + 0x100) = 1U << CPU_TIMER_INTERRUPT;
  *mmio(kInterruptDistributor) = 1;
  *mmio(kInterruptInterface + 4) = 0xFF; /* of any priority */
  *mmio(kInterruptInterface) = 1;

  i6300esb_init(kPciConfiguration + kPciSlotBytes, kPciWindow);
}

void board_halt(int status) { cpu_semihosting_exit(status); }

void board_put(char byte) {
  while ((UART_FLAGS & kTransmitterFull) != 0) {
  }
  UART_DATA = (unsigned char)byte;
}

int board_get(void) { return (UART_FLAGS & kReceiverEmpty) != 0 ? -1 : (int)(UART_DATA & 0xFFU); }

void board_idle(void) { cpu_sleep(); }

uint32_t board_clock_ms(void) { return cpu_clock_ms(); }

bool board_start_watchdog(uint32_t timeout_ms) { return i6300esb_start(timeout_ms); }

void board_feed_watchdog(void) { i6300esb_feed(); }
