/* An image with no model, for trying a new port: it exercises the console, the clock and the
 * watchdog, and causes each fault on request. */
#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/start.h"
#include "firmware/watchdog.h"

enum { kWatchdogMs = 1000 };

static size_t recurse(size_t depth) {
  volatile size_t frame[16] = {depth};
  return depth == 0 ? 0 : recurse(depth - 1) + frame[0];
}

static void overflow_stack(void) { print("%zu\n", recurse(stack_bytes())); }

static void write_files(void) { *mmio((uintptr_t)link_files_start) = 0; }

static void write_code(void) { *mmio((uintptr_t)link_code_start) = 0; }

static void run_undefined(void) {
#ifdef __riscv
  __asm__ volatile("unimp");
#else
  __asm__ volatile("udf #0");
#endif
}

static void read_unaligned(void) {
  static _Alignas(4) const unsigned char bytes[8] = {0, 0x78, 0x56, 0x34, 0x12};
  /* Hidden from the compiler, which would otherwise read it byte by byte. */
  const volatile uintptr_t address = (uintptr_t)bytes + 1;
  print("read 0x%llx\n", (unsigned long long)*mmio(address));
}

static void wait_ms(uint32_t duration_ms) {
  for (const uint32_t began = board_clock_ms(); board_clock_ms() - began < duration_ms;) {
  }
}

static void time_a_second(void) {
  wait_ms(1000);
  print("a second has passed\n");
}

/* Its feeds are well within the timeout, and go on for longer than it. */
static void feed(void) {
  start_watchdog(kWatchdogMs);
  for (int i = 0; i < 4; ++i) {
    wait_ms(kWatchdogMs * 3 / 4);
    feed_watchdog();
  }
  print("the watchdog was fed for three seconds\n");
}

static void starve(void) {
  start_watchdog(kWatchdogMs);
  wait_ms(kWatchdogMs * 5 / 4);
  print("the watchdog did not bite\n");
}

static volatile size_t initialised = 12000;
static volatile size_t zeroed;

__attribute__((constructor)) static void construct(void) { initialised += 345; }

static void show_memory(void) {
  print("data %zu, zeroed %zu, stack %zu of %zu bytes\n", initialised, zeroed, stack_used_bytes(),
        stack_bytes());
}

static const struct {
  const char* name;
  void (*run)(void);
} kCommands[] = {{"clock", time_a_second},
                 {"memory", show_memory},
                 {"overflow", overflow_stack},
                 {"undefined", run_undefined},
                 {"write code", write_code},
                 {"write files", write_files},
                 {"unaligned", read_unaligned},
                 {"feed", feed},
                 {"starve", starve}};
enum { kCommandCount = sizeof kCommands / sizeof kCommands[0] };

static void obey(const char* line, size_t size) {
  for (size_t i = 0; i < kCommandCount; ++i) {
    const char* name = kCommands[i].name;
    if (size != __builtin_strlen(name) || __builtin_memcmp(line, name, size) != 0) continue;
    kCommands[i].run();
    return;
  }
  print("The commands are ");
  for (size_t i = 0; i < kCommandCount; ++i) print("%s, ", kCommands[i].name);
  print("and Ctrl-D to halt.\n");
}

int main(void) {
  char line[32] = "";
  size_t size = 0;
  do {
    obey(line, size);
    print("> ");
  } while (read_line(line, sizeof line, &size, NULL));
  print("\n");
  return 0;
}
