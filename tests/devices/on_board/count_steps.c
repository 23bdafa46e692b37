/* Times each step of four replies by the board's clock, for tools/dev/count_steps.py. */
#include "tests/devices/on_board/loaded.h"

/* Prints the reply's name, its steps, the milliseconds of the longest and of all, and its hash. */
static void time_reply(const char* name, const Contents* contents, thimble_session* session,
                       const thimble_request* request) {
  check(thimble_session_start_text(session, data_of(contents->prompt), contents->prompt.size,
                                   request, &error));
  size_t steps = 0;
  uint32_t longest_ms = 0;
  const uint32_t began = board_clock_ms();
  thimble_step step = {.struct_size = sizeof step};
  for (; step.stop == THIMBLE_STOP_NONE; ++steps) {
    const uint32_t before = board_clock_ms();
    check(thimble_session_step(session, &step, &error));
    const uint32_t ms = board_clock_ms() - before;
    if (ms > longest_ms) longest_ms = ms;
  }
  print("%s %zu %zu %zu %016llx\n", name, steps, (size_t)longest_ms,
        (size_t)(board_clock_ms() - began), (unsigned long long)step.logits_hash);
}

int main(void) {
  const Contents* contents = (const Contents*)link_files_start;
  thimble_session* session = NULL;
  check(thimble_session_open(make_pool(contents), &session, &error));

  const thimble_request greedy = {.struct_size = sizeof greedy, .max_tokens = 3, .seed = 1};
  time_reply("greedy", contents, session, &greedy);

  /* Nearly every token has to be ranked. */
  thimble_request sampled = greedy;
  sampled.temperature = 100;
  sampled.top_p = 0.99F;
  time_reply("sampled", contents, session, &sampled);

  /* All tokens but one have to be sorted, and the likeliest are reported. */
  thimble_model_info info = {.struct_size = sizeof info};
  check(thimble_model_describe(&model, &info, &error));
  thimble_request sorted = greedy;
  sorted.temperature = 100;
  sorted.top_k = info.vocabulary - 1;
  sorted.top_logprobs = THIMBLE_MAX_TOP_LOGPROBS;
  time_reply("sorted", contents, session, &sorted);

  thimble_request constrained = greedy;
  constrained.grammar = (const uint32_t*)data_of(contents->grammar);
  constrained.grammar_words = contents->grammar.size / sizeof(uint32_t);
  time_reply("constrained", contents, session, &constrained);
  return 0;
}
