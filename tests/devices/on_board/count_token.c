/* Times one generated token by the board's clock, which under qemu's -icount counts instructions.
 *
 * tools/dev/count_instructions.py has the emulator load the FILES region with a Contents and the
 * three files that it describes. The prefix file holds the prompt, so that the board need not
 * evaluate it. */
#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/start.h"

typedef struct {
  uint32_t offset, size;
} Part;

typedef struct {
  uint32_t context;
  Part prompt, prefix, model;
} Contents;

static _Alignas(THIMBLE_ARENA_ALIGNMENT) unsigned char arena[4000 << 10];
static thimble_error error;

static void check(thimble_status status) {
  if (status == THIMBLE_OK) return;
  char text[256];
  print("%s\n", thimble_error_format(&error, text, sizeof text));
  board_halt(HALT_REFUSED);
}

static const char* data_of(Part part) { return link_files_start + part.offset; }

static thimble_pool* make_pool(const Contents* contents) {
  static thimble_model model;
  check(thimble_model_open(&model, data_of(contents->model), contents->model.size, &error));
  for (bool done = false; !done;) check(thimble_model_verify(&model, &done, &error));
  const thimble_options options = {.struct_size = sizeof options,
                                   .context = contents->context,
                                   .checkpoints = 1,
                                   .draft = THIMBLE_NO_DRAFT};
  const thimble_memory memory = {sizeof memory, arena, sizeof arena, NULL, 0};
  thimble_pool* pool = NULL;
  check(thimble_pool_create(&model, &options, &memory, &pool, &error));
  check(thimble_pool_attach(pool, data_of(contents->prefix), contents->prefix.size, &error));
  return pool;
}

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
