/* Text over the board's serial port. */
#ifndef THIMBLE_FIRMWARE_CONSOLE_H
#define THIMBLE_FIRMWARE_CONSOLE_H

#include <stdbool.h>
#include <stddef.h>

/* Line feeds go out as CR LF. */
void print_bytes(const char* bytes, size_t size);

/* The part of printf that is needed, without its size or its heap: %s, %zu, %llx and %016llx. */
__attribute__((format(printf, 1, 2))) void print(const char* format, ...);

/* Reads and echoes a line, which Backspace edits and Ctrl-C empties. `*size` is its whole length:
 * if that is over `capacity`, the line is not all there. Ctrl-D ends a line too, and on an empty
 * one the result is false. While the line is empty and no key comes, it calls `idle` four times a
 * second. It feeds the watchdog. */
bool read_line(char* line, size_t capacity, size_t* size, void (*idle)(void));

/* Whether Ctrl-C was typed. What came before it is dropped, and other input waits for read_line. */
bool interrupted(void);

#endif
