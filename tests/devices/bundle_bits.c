/* Prints the bits of two sampled replies, or of a search, which are the same on any target. It
 * needs only the source bundle's header and a C library, with no heap. It reads a model or an index
 * from the file named "input", which under qemu comes by semihosting. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <thimble.h>
#include <unistd.h>

#ifndef THIMBLE_SEARCH_H /* as in the library, which has a header for each */
#include <thimble_search.h>
#endif

enum { ROOM_BYTES = 4 << 20 };

static _Alignas(THIMBLE_ARENA_ALIGNMENT) char file[ROOM_BYTES];
static _Alignas(THIMBLE_ARENA_ALIGNMENT) char arena[ROOM_BYTES];
static const thimble_memory kMemory = {sizeof kMemory, arena, sizeof arena, NULL, 0};
static thimble_error error;

/* It is longer than a block, so that attention reads a whole one. */
static const char kText[] = "Is the café by the north gate shut on Mondays, or only after dusk?";

static bool reply(const thimble_model* model, const char* kv) {
  const thimble_options options = {.struct_size = sizeof options, .context = 128, .kv = kv};
  const thimble_request request = {.struct_size = sizeof request,
                                   .max_tokens = 12,
                                   .temperature = 0.9F,
                                   .seed = 7,
                                   .ignore_end = true};
  thimble_pool* pool = NULL;
  thimble_session* session = NULL;
  if (thimble_pool_create(model, &options, &kMemory, &pool, &error) ||
      thimble_session_open(pool, &session, &error) ||
      thimble_session_start_text(session, kText, strlen(kText), &request, &error)) {
    return false;
  }
  thimble_step step = {.struct_size = sizeof step};
  while (step.stop == THIMBLE_STOP_NONE) {
    if (thimble_session_step(session, &step, &error)) return false;
    if (step.has_token) printf("%" PRIu32 " ", step.token);
  }
  printf("logits %08" PRIx32 "%08" PRIx32 "\n", (uint32_t)(step.logits_hash >> 32U),
         (uint32_t)step.logits_hash);
  return true;
}

static bool replies(thimble_model* model) {
  for (bool done = false; !done;) {
    if (thimble_model_verify(model, &done, &error)) return false;
  }
  return reply(model, "auto") && reply(model, "f16");
}

static bool search(size_t size) {
  static thimble_index index;
  const thimble_question asked = {.struct_size = sizeof asked, .text = {kText, sizeof kText - 1}};
  thimble_answer found = {.struct_size = sizeof found};
  if (thimble_index_open(&index, file, size, &error)) return false;
  for (bool done = false; !done;) {
    if (thimble_index_verify(&index, &done, &error)) return false;
  }
  if (thimble_search(&index, NULL, &kMemory, &asked, &found, &error)) return false;
  for (size_t i = 0; i < found.source_count; ++i) {
    const union {
      float value;
      uint32_t bits;
    } score = {found.sources[i].score};
    printf("passage %" PRIu32 " scores %08" PRIx32 "\n", found.sources[i].passage, score.bits);
  }
  return true;
}

int main(void) {
  const int input = open("input", O_RDONLY);
  const ssize_t size = input < 0 ? -1 : read(input, file, sizeof file);
  if (size < 0) return 2;

  static thimble_model model;
  const bool is_model = thimble_model_open(&model, file, (size_t)size, &error) == THIMBLE_OK;
  if (is_model ? replies(&model) : search((size_t)size)) return 0;
  char text[256];
  printf("%s\n", thimble_error_format(&error, text, sizeof text));
  return 1;
}
