/* A manual on a chip: a question a line from the serial port, and back the documents' own words
 * with their sources, or a fixed text. Each question stands alone, and is wiped once it is
 * answered. */
#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/manual/manual.h"
#include "firmware/start.h"
#include "firmware/watchdog.h"
#include "image.h"

static void print_text(thimble_text text) { print_bytes(text.text, text.size); }

static void print_indented(const char* begin, const char* end) {
  for (const char* at = begin; at < end; ++at) {
    print_bytes(at, 1);
    if (*at == '\n') print("    ");
    feed_watchdog(); /* a port may be slow */
  }
}

/* As `thimble search` prints it. */
static void print_source(size_t number, const thimble_source* source) {
  const char* quote_end = source->quote.text + source->quote.size;
  print("\n[%zu] ", number);
  print_text(source->file);
  if (source->heading.size > 0) print(": ");
  print_text(source->heading);
  print("\n    ");
  print_indented(source->text.text, source->quote.text);
  print("»");
  print_indented(source->quote.text, quote_end);
  print("«");
  print_indented(quote_end, source->text.text + source->text.size);
  print("\n");
}

/* It is not inlined, so that what it found lies in the part of the stack that is wiped. */
__attribute__((noinline)) static void answer(const char* question, size_t size) {
  const uint32_t began = board_clock_ms();
  thimble_answer found;
  if (!search_manual(question, size, &found)) return;
  const size_t took_ms = board_clock_ms() - began;
  if (found.answered) {
    print_text(found.sources[0].lead_in);
    if (found.sources[0].lead_in.size > 0) print("\n");
    print_text(found.sources[0].quote);
    print("\n");
    for (size_t i = 0; i < found.source_count; ++i) print_source(i + 1, &found.sources[i]);
  } else {
    print_bytes(no_answer_text, FILE_BYTES(no_answer_text));
    print("\n");
  }
  uint32_t score_bits = 0;
  __builtin_memcpy(&score_bits, &found.score, sizeof score_bits);
  print("[%s in %zu ms, score bits %llx]\n", found.answered ? "answered" : "declined", took_ms,
        (unsigned long long)score_bits);
}

static void verify_a_part(void) {
  if (verify_manual_again()) return;
  print("refusing to go on\n");
  board_halt(HALT_REFUSED);
}

int main(void) {
  static char line[8 * IMAGE_CONTEXT];
  start_watchdog(IMAGE_WATCHDOG_MS);
  print("Thimble " THIMBLE_VERSION " on " IMAGE_BOARD "\n");
  if (!open_manual()) {
    print("refusing to start\n");
    return HALT_REFUSED;
  }
  print("Ask a question. Ctrl-D halts.\n> ");
  for (size_t size = 0; read_line(line, sizeof line, &size, verify_a_part); print("> ")) {
    if (size > sizeof line) {
      print("error: the question has %zu bytes, and the most is %zu\n", size, sizeof line);
    } else if (size > 0) {
      answer(line, size);
    }
    /* A search zeroes its own arena. */
    __builtin_memset(line, 0, sizeof line);
    wipe_unused_stack();
  }
  report_peaks();
  return 0;
}
