/* Answers one question from an index, in the documents' own words. */
#include <stdio.h>
#include <string.h>
#include <thimble_posix.h>
#include <thimble_search.h>

static thimble_error error;

static int failed(void) {
  char text[256];
  (void)fprintf(stderr, "%s\n", thimble_error_format(&error, text, sizeof text));
  return 1;
}

static void print_line(thimble_text line) {
  if (line.size > 0) printf("%.*s\n", (int)line.size, line.text);
}

int main(int argc, char** argv) {
  if (argc != 3) return 2; /* INDEX QUESTION */

  thimble_mapping file;
  thimble_index index;
  if (thimble_map_file(argv[1], &file, &error)) return failed();
  if (thimble_index_open(&index, file.data, file.size, &error)) return failed();
  for (bool done = false; !done;) {
    if (thimble_index_verify(&index, &done, &error)) return failed();
  }

  uint64_t arena_bytes = 0;
  thimble_mapping arena;
  if (thimble_index_plan(&index, NULL, &arena_bytes, &error)) return failed();
  if (thimble_map_arena(arena_bytes, false, &arena, &error)) return failed();

  const thimble_memory memory = {sizeof memory, arena.data, arena.size, NULL, 0};
  const thimble_question asked = {.struct_size = sizeof asked, .text = {argv[2], strlen(argv[2])}};
  thimble_answer found = {.struct_size = sizeof found};
  if (thimble_search(&index, NULL, &memory, &asked, &found, &error)) return failed();
  if (!found.answered) {
    puts("The documents do not say.");
    return 0;
  }
  print_line(found.sources[0].heading);
  print_line(found.sources[0].lead_in);
  print_line(found.sources[0].quote);
  return 0;
}
