#include "firmware/console.h"

#include <stdarg.h>

#include "firmware/board.h"
#include "firmware/watchdog.h"

enum { kCtrlC = 3, kCtrlD = 4, kDelete = 127, kTypeAhead = 256, kIdleMs = 250 };

/* A ring of what was typed while the image was busy. */
static struct {
  unsigned char bytes[kTypeAhead];
  size_t first, count;
} waiting;

void print_bytes(const char* bytes, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (bytes[i] == '\n') board_put('\r');
    board_put(bytes[i]);
  }
}

static void print_number(unsigned long long value, unsigned base, size_t least_digits) {
  char digits[20];
  size_t count = 0;
  for (; value > 0 || count < least_digits; value /= base) {
    digits[count++] = "0123456789abcdef"[value % base];
  }
  while (count > 0) board_put(digits[--count]);
}

void print(const char* format, ...) {
  va_list values;
  va_start(values, format);
  for (const char* at = format; *at != '\0'; ++at) {
    if (*at != '%') {
      print_bytes(at, 1);
      continue;
    }
    const size_t least_digits = at[1] == '0' ? 16 : 1;
    while (*at != 's' && *at != 'u' && *at != 'x' && at[1] != '\0') ++at;
    if (*at == 's') {
      const char* text = va_arg(values, const char*);
      print_bytes(text, __builtin_strlen(text));
    } else if (*at == 'u') {
      print_number(va_arg(values, size_t), 10, 1);
    } else if (*at == 'x') {
      print_number(va_arg(values, unsigned long long), 16, least_digits);
    }
  }
  va_end(values);
}

bool interrupted(void) {
  for (int byte = 0; waiting.count < kTypeAhead && (byte = board_get()) >= 0;) {
    if (byte == kCtrlC) {
      waiting.count = 0;
      return true;
    }
    waiting.bytes[(waiting.first + waiting.count++) % kTypeAhead] = (unsigned char)byte;
  }
  return false;
}

/* `idle` may be NULL. */
static int next_byte(void (*idle)(void)) {
  feed_watchdog();
  int byte = 0;
  if (waiting.count == 0) {
    for (uint32_t since = board_clock_ms(); (byte = board_get()) < 0; feed_watchdog_and_idle()) {
      if (idle == NULL || board_clock_ms() - since < kIdleMs) continue;
      since = board_clock_ms();
      idle();
    }
    return byte;
  }
  byte = waiting.bytes[waiting.first];
  waiting.bytes[waiting.first] = 0;
  waiting.first = (waiting.first + 1) % kTypeAhead;
  --waiting.count;
  return byte;
}

/* CR, LF and CR LF are each one '\n'. */
static int next_key(void (*idle)(void)) {
  static bool after_return;
  int byte = next_byte(idle);
  if (after_return && byte == '\n') byte = next_byte(idle);
  after_return = byte == '\r';
  return after_return ? '\n' : byte;
}

static size_t without_last_character(const char* line, size_t size) {
  size_t last = size - 1;
  while (last > 0 && ((unsigned char)line[last] & 0xC0U) == 0x80U) --last;
  return last;
}

bool read_line(char* line, size_t capacity, size_t* size, void (*idle)(void)) {
  *size = 0;
  for (int key = next_key(idle); key != '\n'; key = next_key(*size == 0 ? idle : NULL)) {
    if (key == kCtrlD && *size == 0) return false;
    if (key == kCtrlC) *size = 0;
    if (key == kCtrlC || key == kCtrlD) break;
    if (key == '\b' || key == kDelete) {
      /* Past the buffer's end, it is not known where characters start. */
      if (*size == 0 || *size > capacity) continue;
      *size = without_last_character(line, *size);
      print("\b \b");
    } else if (key >= ' ' || key == '\t') {
      if (*size < capacity) line[*size] = (char)key;
      ++*size;
      board_put((char)key);
    }
  }
  print("\n");
  return true;
}
