/* Turns a command into a call, and asks a question whose answer comes with its probability. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <thimble_hosted.h>

static thimble_error error;

static void check(thimble_status status) {
  char text[256];
  if (status == THIMBLE_OK) return;
  (void)fprintf(stderr, "%s\n", thimble_error_format(&error, text, sizeof text));
  exit(1);
}

static thimble_step ask(thimble_session* session, const char* text, thimble_request request) {
  const thimble_message message = {THIMBLE_ROLE_USER, text, strlen(text)};
  thimble_step step = {.struct_size = sizeof step};
  request.struct_size = sizeof request;
  request.max_tokens = 64;
  check(thimble_session_start_chat(session, &message, 1, &request, &error));
  while (step.stop == THIMBLE_STOP_NONE) check(thimble_session_step(session, &step, &error));
  return step;
}

int main(int argc, char** argv) {
  const char* schema =
      "{\"properties\": {\"room\": {\"enum\": [\"kitchen\", \"hall\"]}}, \"required\": [\"room\"]}";
  thimble_hosted* hosted = NULL;
  thimble_grammar table;
  if (argc != 2 || thimble_hosted_open(argv[1], NULL, &hosted, NULL)) return 2; /* MODEL */
  if (thimble_compile_arguments(schema, strlen(schema), true, &table, NULL)) return 1;

  static _Alignas(THIMBLE_ARENA_ALIGNMENT) char arena[64 << 20];
  const thimble_memory memory = {sizeof memory, arena, sizeof arena, NULL, 0};
  const thimble_options options = {.struct_size = sizeof options, .context = 1024};
  thimble_pool* pool = NULL;
  thimble_session* session = NULL;
  check(thimble_pool_create(thimble_hosted_model(hosted), &options, &memory, &pool, &error));
  check(thimble_session_open(pool, &session, &error));

  const thimble_tool tool = {"turn_on", "Turns on a light", schema, table.words, table.count};
  ask(session, "Turn on the light in the kitchen.",
      (thimble_request){.tools = &tool, .tool_count = 1, .must_call = true, .one_call = true});
  char buffer[256];
  char room[16];
  thimble_call call = {.struct_size = sizeof call};
  check(thimble_session_call(session, 0, buffer, sizeof buffer, &call, &error));
  check(thimble_call_argument(&call, "room", room, sizeof room, &error));
  printf("%s(%s)\n", call.name, room);

  const char* cities[] = {"Rome", "Paris"};
  float shares[2];
  thimble_request vote = {.choices = cities, .choice_count = 2, .choice_probabilities = shares};
  const uint32_t best = ask(session, "Name the capital of France.", vote).choice;
  printf("%s, with a probability of %.2f\n", cities[best], (double)shares[best]);
  return 0;
}
