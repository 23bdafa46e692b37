/* Opens a model by its name, and has it answer in the shape of a JSON Schema. */
#include <stdio.h>
#include <string.h>
#include <thimble_hosted.h>

static const thimble_failure* failure;
static thimble_error error;

static void show(void* stream, const char* message) { (void)fprintf(stream, "%s\n", message); }

static int failed(void) {
  char text[256];
  show(stderr, failure ? failure->message : thimble_error_format(&error, text, sizeof text));
  return 1;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2; /* MODEL SCHEMA QUESTION */

  thimble_grammar grammar;
  if (thimble_compile_schema(argv[2], strlen(argv[2]), &grammar, &failure)) return failed();

  const thimble_observer observer = {sizeof observer, stderr, show, show, NULL, NULL};
  const thimble_open_options how = {
      .struct_size = sizeof how, .kind = THIMBLE_KIND_LANGUAGE, .observer = &observer};
  thimble_hosted* hosted = NULL;
  if (thimble_hosted_open(argv[1], &how, &hosted, &failure)) return failed();
  const thimble_model* model = thimble_hosted_model(hosted);

  thimble_plan plan = {.struct_size = sizeof plan};
  thimble_mapping arena;
  if (thimble_plan_memory(model, NULL, &plan, &error)) return failed();
  if (thimble_map_arena(plan.arena_bytes, false, &arena, &error)) return failed();
  const thimble_memory memory = {sizeof memory, arena.data, arena.size, NULL, 0};
  thimble_pool* pool = NULL;
  thimble_session* session = NULL;
  if (thimble_pool_create(model, NULL, &memory, &pool, &error)) return failed();
  if (thimble_session_open(pool, &session, &error)) return failed();

  const thimble_request request = {.struct_size = sizeof request,
                                   .max_tokens = 100,
                                   .grammar = grammar.words,
                                   .grammar_words = grammar.count};
  const thimble_message question = {THIMBLE_ROLE_USER, argv[3], strlen(argv[3])};
  if (thimble_session_start_chat(session, &question, 1, &request, &error)) return failed();
  for (thimble_step step = {.struct_size = sizeof step}; step.stop == THIMBLE_STOP_NONE;) {
    if (thimble_session_step(session, &step, &error)) return failed();
    (void)fwrite(step.text, 1, step.text_size, stdout);
  }
  putchar('\n');

  thimble_unmap(&arena);
  thimble_hosted_close(hosted);
  thimble_grammar_free(&grammar);
  return 0;
}
