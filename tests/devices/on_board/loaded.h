/* A pool for a model that the emulator has loaded.
 *
 * tools/dev/count_instructions.py fills the FILES region with a Contents and the files that it
 * describes. The prefix file holds the prompt, or most of it, so that the board need not evaluate
 * that. */
#ifndef THIMBLE_TESTS_ON_BOARD_LOADED_H
#define THIMBLE_TESTS_ON_BOARD_LOADED_H

#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/start.h"

typedef struct {
  uint32_t offset, size;
} Part;

typedef struct {
  uint32_t context, step_work;
  Part prompt, prefix, model;
  Part grammar; /* only for a program that reads one */
} Contents;

static thimble_error error;
static thimble_model model;

static void check(thimble_status status) {
  if (status == THIMBLE_OK) return;
  char text[256];
  print("%s\n", thimble_error_format(&error, text, sizeof text));
  board_halt(HALT_REFUSED);
}

static const char* data_of(Part part) { return link_files_start + part.offset; }

static thimble_pool* make_pool(const Contents* contents) {
  static _Alignas(THIMBLE_ARENA_ALIGNMENT) unsigned char arena[4000 << 10];
  check(thimble_model_open(&model, data_of(contents->model), contents->model.size, &error));
  for (bool done = false; !done;) check(thimble_model_verify(&model, &done, &error));
  const thimble_options options = {.struct_size = sizeof options,
                                   .context = contents->context,
                                   .checkpoints = 1,
                                   .draft = THIMBLE_NO_DRAFT,
                                   .step_work = contents->step_work};
  const thimble_memory memory = {sizeof memory, arena, sizeof arena, NULL, 0};
  thimble_pool* pool = NULL;
  check(thimble_pool_create(&model, &options, &memory, &pool, &error));
  check(thimble_pool_attach(pool, data_of(contents->prefix), contents->prefix.size, &error));
  return pool;
}

#endif
