/* Makes a tool call, gives its result back, and scores choices. What it prints is the same on any
 * target. Usage: call_bits MODEL. On a board, the model starts its FILES region.
 * The build makes the tool's table with `thimble grammar --arguments`. */
#include <thimble.h>

#include "light.h"
#include "light_schema.h"

#if __STDC_HOSTED__
#include <stdio.h>
#include <thimble_posix.h>
#define print printf
#else
#include "firmware/console.h"
#include "firmware/start.h"
#endif

#define MESSAGE(role, literal) \
  { role, literal, sizeof(literal) - 1 }

static _Alignas(THIMBLE_ARENA_ALIGNMENT) char arena[2 << 20];
static thimble_error error;
static thimble_session* session;

static bool open_session(const void* file, size_t size) {
  static thimble_model model;
  const thimble_options options = {.struct_size = sizeof options, .context = 640};
  const thimble_memory memory = {sizeof memory, arena, sizeof arena, NULL, 0};
  thimble_pool* pool = NULL;
  if (thimble_model_open(&model, file, size, &error)) return false;
  for (bool done = false; !done;) {
    if (thimble_model_verify(&model, &done, &error)) return false;
  }
  return !thimble_pool_create(&model, &options, &memory, &pool, &error) &&
         !thimble_session_open(pool, &session, &error);
}

static bool reply(const thimble_message* chat, size_t count, const thimble_request* request,
                  thimble_step* step) {
  *step = (thimble_step){.struct_size = sizeof *step};
  if (thimble_session_start_chat(session, chat, count, request, &error)) return false;
  while (step->stop == THIMBLE_STOP_NONE) {
    if (thimble_session_step(session, step, &error)) return false;
  }
  print("%s %016llx\n", thimble_stop_name(step->stop), (unsigned long long)step->logits_hash);
  return true;
}

static bool call_and_answer(void) {
  const thimble_tool tool = {
      "set_light", "Sets a light", LIGHT_SCHEMA, light, sizeof light / sizeof light[0], false};
  thimble_message chat[] = {MESSAGE(THIMBLE_ROLE_USER, "Light the hall."),
                            MESSAGE(THIMBLE_ROLE_CALL, ""), MESSAGE(THIMBLE_ROLE_TOOL, "Done")};
  thimble_request request = {.struct_size = sizeof request,
                             .max_tokens = 128,
                             .tools = &tool,
                             .tool_count = 1,
                             .must_call = true,
                             .one_call = true};
  thimble_step step;
  thimble_call call = {.struct_size = sizeof call};
  char buffer[128];
  char room[16];
  if (!reply(chat, 1, &request, &step) ||
      thimble_session_call(session, 0, buffer, sizeof buffer, &call, &error) ||
      thimble_call_argument(&call, "room", room, sizeof room, &error)) {
    return false;
  }
  print("call: %s in the %s\n", call.name, room);
  chat[1] = call.message;
  request.must_call = false;
  request.max_tokens = 3;
  return reply(chat, 3, &request, &step);
}

static bool choose(void) {
  static const char* const kChoices[] = {"on", "off"};
  const thimble_message question = MESSAGE(THIMBLE_ROLE_USER, "Is it on?");
  float shares[2];
  const thimble_request request = {.struct_size = sizeof request,
                                   .max_tokens = 16,
                                   .choices = kChoices,
                                   .choice_count = 2,
                                   .choice_probabilities = shares};
  thimble_step step;
  if (!reply(&question, 1, &request, &step)) return false;
  print("choice: %s, %zu in a million\n", kChoices[step.choice],
        (size_t)(shares[step.choice] * 1e6F));
  return true;
}

static int run(const void* file, size_t size) {
  if (file != NULL && open_session(file, size) && call_and_answer() && choose()) return 0;
  char text[256];
  print("%s\n", thimble_error_format(&error, text, sizeof text));
  return 1;
}

#if __STDC_HOSTED__
int main(int argc, char** argv) {
  thimble_mapping file = {NULL, 0};
  if (argc == 2) thimble_map_file(argv[1], &file, &error);
  return run(file.data, file.size);
}
#else
int main(void) { return run(link_files_start, 16 << 20); }
#endif
