#include "firmware/manual/manual.h"

#include "firmware/console.h"
#include "firmware/start.h"
#include "firmware/watchdog.h"
#include "image.h"

static _Alignas(THIMBLE_ARENA_ALIGNMENT) unsigned char arena[IMAGE_ARENA_BYTES];
static thimble_index manual;

static bool complain(const char* what, const thimble_error* error) {
  char text[256];
  print("%s: %s\n", what, thimble_error_format(error, text, sizeof text));
  return false;
}

/* Opens the index if `*is_open` is false, and otherwise verifies its next part. After the last
 * part `*is_open` is false again. */
static thimble_status check_next(thimble_index* index, bool* is_open, thimble_error* error) {
  bool done = false;
  const thimble_status status =
      *is_open ? thimble_index_verify(index, &done, error)
               : thimble_index_open(index, index_file, FILE_BYTES(index_file), error);
  *is_open = !done;
  feed_watchdog();
  return status;
}

/* The heartbeat also takes in what is typed meanwhile, which a serial port cannot hold. */
static void keep_alive(void* was_interrupted) {
  feed_watchdog();
  if (was_interrupted != NULL && interrupted()) *(bool*)was_interrupted = true;
}

static thimble_status search(thimble_text text, bool* was_interrupted, thimble_answer* found,
                             thimble_error* error) {
  static const thimble_options options = {
      .struct_size = sizeof options, .context = IMAGE_CONTEXT, .batch = IMAGE_BATCH};
  const thimble_memory memory = {sizeof memory, arena, sizeof arena, NULL, 0};
  const thimble_question question = {.struct_size = sizeof question,
                                     .text = text,
                                     .strictness = IMAGE_STRICTNESS,
                                     .heartbeat = keep_alive,
                                     .heartbeat_user = was_interrupted};
  found->struct_size = sizeof *found;
  return thimble_search(&manual, &options, &memory, &question, found, error);
}

/* With a wrong compiler flag or rounding mode, the image would not find what the host finds. */
static bool test_self(void) {
  const thimble_text question = {SELF_TEST_QUESTION, sizeof SELF_TEST_QUESTION - 1};
  thimble_answer found;
  thimble_error error;
  if (search(question, NULL, &found, &error)) return complain("self-test", &error);
  const bool right = found.score == SELF_TEST_SCORE;
  print("self-test: the score %s the host's\n", right ? "equals" : "differs from");
  return right;
}

bool open_manual(void) {
  thimble_error error;
  bool is_open = false;
  do {
    if (check_next(&manual, &is_open, &error)) return complain("index", &error);
  } while (is_open);
  print("index: %zu bytes, checksums right\n", FILE_BYTES(index_file));
  print("memory: %zu bytes of RAM, %zu of them the arena, for a context of %zu\n", ram_used_bytes(),
        sizeof arena, (size_t)IMAGE_CONTEXT);
  return test_self();
}

bool verify_manual_again(void) {
  /* A handle of its own, since one that is being verified cannot be searched. */
  static thimble_index again;
  static bool is_open;
  thimble_error error;
  return !check_next(&again, &is_open, &error) || complain("\nindex", &error);
}

bool search_manual(const char* question, size_t size, thimble_answer* found) {
  thimble_error error;
  bool was_interrupted = false;
  if (search((thimble_text){question, size}, &was_interrupted, found, &error)) {
    return complain("error", &error);
  }
  if (was_interrupted) print("[cancelled]\n");
  return !was_interrupted;
}
