/* An offline assistant: a question a line from the serial port, and its answer streamed back. Each
 * question stands alone, and is wiped from memory once it is answered. A model with no chat
 * format continues the line instead. */
#include "firmware/assistant/boot.h"
#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/start.h"
#include "firmware/watchdog.h"
#include "image.h"
#include "plan.h"

static thimble_status start_reply(Assistant* a, const char* line, size_t size) {
  thimble_request request = a->request;
  request.max_tokens = IMAGE_MAX_TOKENS;
  if (!IMAGE_CHATS) return thimble_session_start_text(a->session, line, size, &request, &a->error);
  request.thinking = THIMBLE_THINKING_OFF;
  const thimble_message chat[] = {a->system, {THIMBLE_ROLE_USER, line, size}};
  return thimble_session_start_chat(a->session, chat, 2, &request, &a->error);
}

static void answer(Assistant* a, const char* line, size_t size) {
  const uint32_t began = board_clock_ms();
  thimble_step step = {.struct_size = sizeof step};
  thimble_status status = start_reply(a, line, size);
  feed_watchdog();
  while (!status && step.stop == THIMBLE_STOP_NONE && !interrupted()) {
    status = thimble_session_step(a->session, &step, &a->error);
    if (!status) print_bytes(step.text, step.text_size);
    feed_watchdog();
  }
  if (status) {
    complain(a, step.generated_tokens > 0 ? "\nerror" : "error");
    return;
  }
  print("\n[%s: %zu tokens in %zu ms, %zu of %zu prompt tokens reused, logits %016llx]\n",
        step.stop == THIMBLE_STOP_NONE ? "cancelled" : thimble_stop_name(step.stop),
        (size_t)step.generated_tokens, (size_t)(board_clock_ms() - began),
        (size_t)step.reused_tokens, (size_t)step.prompt_tokens,
        (unsigned long long)step.logits_hash);
  if (step.refused_blocks > 0) {
    print("warning: damaged blocks refused and recomputed: %zu\n", (size_t)step.refused_blocks);
  }
  if (step.skipped_bytes > 0) {
    print("warning: bytes left out for want of a token: %zu\n", (size_t)step.skipped_bytes);
  }
}

static Assistant assistant;

/* Flash rots. An image that finds its model damaged stops, as it would refuse to start. */
static void verify_a_part(void) {
  bool done = false;
  if (!thimble_pool_verify(assistant.pool, &done, &assistant.error)) return;
  complain(&assistant, "\nmodel");
  print("refusing to go on\n");
  board_halt(HALT_REFUSED);
}

int main(void) {
  static char line[THIMBLE_PLAN_MAX_INPUT_BYTES];
  start_watchdog(IMAGE_WATCHDOG_MS);
  if (!boot(&assistant)) {
    print("refusing to start\n");
    return HALT_REFUSED;
  }
  print(IMAGE_CHATS ? "Ask a question. " : "Type the start of a text, or just Enter. ");
  print("Ctrl-C stops an answer, and Ctrl-D halts.\n> ");
  for (size_t size = 0; read_line(line, sizeof line, &size, verify_a_part); print("> ")) {
    if (size > sizeof line) {
      print("error: the %s has %zu bytes, and the most is %zu\n", IMAGE_CHATS ? "question" : "text",
            size, sizeof line);
    } else if (size > 0 || !IMAGE_CHATS) {
      answer(&assistant, line, size);
      thimble_session_wipe(assistant.session);
    }
    __builtin_memset(line, 0, sizeof line);
  }
  report_peaks();
  return 0;
}
