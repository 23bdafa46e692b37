/* Times one generated token by the board's clock, which under qemu's -icount counts instructions.
 */
#include "tests/devices/on_board/loaded.h"

static void step_to_a_token(thimble_session* session, thimble_step* step) {
  do {
    check(thimble_session_step(session, step, &error));
  } while (!step->has_token);
}

int main(void) {
  const Contents* contents = (const Contents*)link_files_start;
  thimble_pool* pool = make_pool(contents);
  thimble_session* session = NULL;
  check(thimble_session_open(pool, &session, &error));
  const thimble_request request = {
      .struct_size = sizeof request, .max_tokens = 2, .repetition_penalty = 1, .ignore_end = true};
  check(thimble_session_start_text(session, data_of(contents->prompt), contents->prompt.size,
                                   &request, &error));
  thimble_step step = {.struct_size = sizeof step};
  step_to_a_token(session, &step);

  const uint32_t began = board_clock_ms();
  step_to_a_token(session, &step);
  const uint32_t ms = board_clock_ms() - began;

  thimble_pool_stats stats = {.struct_size = sizeof stats};
  check(thimble_pool_describe(pool, &stats, &error));
  print("%s %zu %zu %016llx\n", stats.backend, (size_t)step.prompt_tokens, (size_t)ms,
        (unsigned long long)step.logits_hash);
  return 0;
}
