#include "firmware/assistant/boot.h"

#include "firmware/assistant/files.h"
#include "firmware/board.h"
#include "firmware/console.h"
#include "firmware/start.h"
#include "firmware/watchdog.h"
#include "image.h"
#include "plan.h"

static _Alignas(THIMBLE_ARENA_ALIGNMENT) unsigned char arena[THIMBLE_PLAN_ARENA_BYTES];

bool complain(const Assistant* assistant, const char* what) {
  char text[256];
  print("%s: %s\n", what, thimble_error_format(&assistant->error, text, sizeof text));
  return false;
}

static void warn(void* user, const char* message) {
  (void)user;
  print("warning: %s\n", message);
}

static thimble_pool_stats pool_stats(const Assistant* a) {
  thimble_pool_stats stats = {.struct_size = sizeof stats};
  thimble_pool_describe(a->pool, &stats, NULL);
  return stats;
}

static bool open_model(Assistant* a) {
  thimble_model_info info = {.struct_size = sizeof info};
  a->request.struct_size = sizeof a->request;
  thimble_status status =
      thimble_model_open(&a->model, model_file, FILE_BYTES(model_file), &a->error);
  for (bool done = false; !status && !done;) {
    status = thimble_model_verify(&a->model, &done, &a->error);
    feed_watchdog();
  }
  if (status || thimble_model_describe(&a->model, &info, &a->error) ||
      thimble_request_defaults(&a->model, &a->request, &a->error)) {
    return complain(a, "model");
  }
  a->request.temperature = 0;
  print("model: %s, %zu bytes, checksums right\n", info.architecture, FILE_BYTES(model_file));
  return true;
}

static bool open_session(Assistant* a) {
  thimble_options options = THIMBLE_PLAN_OPTIONS;
  options.warn = warn;
  const thimble_memory memory = {sizeof memory, arena, sizeof arena, NULL, 0};
  if (thimble_pool_create(&a->model, &options, &memory, &a->pool, &a->error) ||
      thimble_session_open(a->pool, &a->session, &a->error)) {
    return complain(a, "memory");
  }
  print(
      "memory: %zu bytes of RAM, %zu of them the arena, for a context of %zu and a batch of %zu\n",
      ram_used_bytes(), sizeof arena, (size_t)options.context, (size_t)options.batch);
  feed_watchdog();
  return true;
}

static thimble_status run_to_end(Assistant* a, thimble_step* step) {
  *step = (thimble_step){.struct_size = sizeof *step};
  thimble_status status = THIMBLE_OK;
  feed_watchdog();
  while (!status && step->stop == THIMBLE_STOP_NONE) {
    status = thimble_session_step(a->session, step, &a->error);
    feed_watchdog();
  }
  return status;
}

/* A wrong compiler flag, rounding mode or memory timing would make the host's blocks wrong here. */
static bool test_self(Assistant* a) {
  thimble_request request = a->request;
  request.max_tokens = SELF_TEST_TOKENS;
  request.ignore_end = true;
  thimble_step step;
  if (thimble_session_start_text(a->session, SELF_TEST_PROMPT, sizeof SELF_TEST_PROMPT - 1,
                                 &request, &a->error) ||
      run_to_end(a, &step)) {
    return complain(a, "self-test");
  }
  thimble_session_wipe(a->session);
  feed_watchdog();
  const bool right = step.logits_hash == SELF_TEST_HASH;
  print("self-test: the %s backend's logits %s the host's\n", pool_stats(a).backend,
        right ? "equal" : "differ from");
  return right;
}

/* False if the board has no flash. */
static bool open_flash(Assistant* a, thimble_storage* storage) {
  static thimble_flash_state state;
  if (board_flash() == NULL) return false;
  return !thimble_flash_storage(board_flash(), &state, storage, &a->error) || complain(a, "flash");
}

/* A file in flash was saved because the image's own would not do, so it goes first. */
static const char* attach_prefix(Assistant* a, const thimble_storage* flash) {
  const void* saved = NULL;
  size_t size = 0;
  if (flash != NULL) flash->view(flash->user, &saved, &size);
  if (size > 0) {
    if (!thimble_pool_attach(a->pool, saved, size, &a->error)) return "flash";
    complain(a, "prefix: the file in flash is refused");
  }
  if (thimble_pool_attach(a->pool, prefix_file, FILE_BYTES(prefix_file), &a->error)) {
    complain(a, "prefix: the image's file is refused");
  }
  return "the image";
}

static void save_prefix(Assistant* a, const thimble_storage* flash) {
  thimble_save_state state = THIMBLE_SAVE_RUNNING;
  thimble_status status = thimble_pool_save(a->pool, flash, NULL, &a->error);
  while (!status && state == THIMBLE_SAVE_RUNNING) {
    status = thimble_pool_save_step(a->pool, &state, &a->error);
    feed_watchdog();
  }
  if (status) {
    complain(a, "prefix: not saved");
  } else {
    print("prefix: saved to flash\n");
  }
}

static bool pin_system_prompt(Assistant* a) {
  thimble_storage storage = {.struct_size = sizeof storage};
  const thimble_storage* flash = open_flash(a, &storage) ? &storage : NULL;
  const char* source = attach_prefix(a, flash);
  /* The file in flash may be of an earlier image's prompt. */
  thimble_pool_unpin(a->pool);

  const thimble_request request = {
      .struct_size = sizeof request, .no_reply = true, .thinking = THIMBLE_THINKING_OFF};
  thimble_step step;
  if (thimble_session_start_chat(a->session, &a->system, 1, &request, &a->error) ||
      run_to_end(a, &step) || thimble_session_pin(a->session, &a->error)) {
    return complain(a, "prefix");
  }
  const size_t damaged = (size_t)pool_stats(a).refused_blocks[THIMBLE_REFUSAL_CHECKSUM];
  if (damaged > 0) print("prefix: damaged blocks refused: %zu\n", damaged);
  const size_t computed = step.prompt_tokens - step.reused_tokens;
  print("prefix: %zu tokens reused from %s, %zu computed\n", (size_t)step.reused_tokens, source,
        computed);
  /* Even a full hit evaluates its last token, from the checkpoint before it if the model has state.
   */
  const bool whole = damaged == 0 && computed <= step.missed_tokens + 1;
  if (flash != NULL && !whole) save_prefix(a, flash);
  return true;
}

bool boot(Assistant* assistant) {
  print("Thimble " THIMBLE_VERSION " on " IMAGE_BOARD "\n");
  assistant->system = (thimble_message){THIMBLE_ROLE_SYSTEM, system_text, FILE_BYTES(system_text)};
  return open_model(assistant) && open_session(assistant) && test_self(assistant) &&
         (!IMAGE_CHATS || pin_system_prompt(assistant));
}
