/* Prints the plans and the bits of an embedding and of a search, which are the same on any target.
 * Usage: search_bits ENCODER INDEX. On a board, the two lie 16 MiB apart in its FILES region. */
#include <thimble_search.h>

#if __STDC_HOSTED__
#include <stdio.h>
#include <thimble_posix.h>
#define print printf
#else
#include "firmware/console.h"
#include "firmware/start.h"
#endif

#define TEXT(literal) \
  { literal, sizeof(literal) - 1 }
#define TEN_TIMES(text) text text text text text text text text text text

static _Alignas(THIMBLE_ARENA_ALIGNMENT) char arena[2 << 20];
static const thimble_memory kMemory = {sizeof kMemory, arena, sizeof arena, NULL, 0};
static thimble_error error;

static void print_bits(float value) {
  const union {
    float value;
    uint32_t bits;
  } both = {value};
  print(" %llx", (unsigned long long)both.bits);
}

/* The text takes two segments of attention. */
static bool embed(const void* file, size_t size) {
  static thimble_encoder encoder;
  static const thimble_text kText = TEXT(TEN_TIMES("Is the café shut? 1,2,3,4,5,6,7,8,9,0,1 "));
  thimble_encoder_info info = {.struct_size = sizeof info};
  uint64_t planned = 0;
  float embedding[64];
  if (thimble_encoder_open(&encoder, file, size, &error)) return false;
  for (bool done = false; !done;) {
    if (thimble_encoder_verify(&encoder, &done, &error)) return false;
  }
  if (thimble_encoder_describe(&encoder, &info, &error) || info.dimensions != 64) return false;
  if (thimble_encoder_plan(&encoder, NULL, &planned, &error)) return false;
  if (thimble_embed(&encoder, NULL, &kMemory, &kText, 1, embedding, &error)) return false;
  print("embedding in %zu bytes:", (size_t)planned);
  for (size_t i = 0; i < info.dimensions; ++i) print_bits(embedding[i]);
  print("\n");
  return true;
}

static bool search(const void* file, size_t size) {
  static thimble_index index;
  const thimble_question asked = {
      .struct_size = sizeof asked, .text = TEXT("And Zoë?"), .earlier = TEXT("Is it shut?")};
  thimble_answer found = {.struct_size = sizeof found};
  uint64_t planned = 0;
  if (thimble_index_open(&index, file, size, &error)) return false;
  for (bool done = false; !done;) {
    if (thimble_index_verify(&index, &done, &error)) return false;
  }
  if (thimble_index_plan(&index, NULL, &planned, &error)) return false;
  if (thimble_search(&index, NULL, &kMemory, &asked, &found, &error)) return false;
  print("search in %zu bytes:\n", (size_t)planned);
  for (size_t i = 0; i < found.source_count; ++i) {
    const thimble_source* source = &found.sources[i];
    print("passage %zu from %zu:", (size_t)source->passage,
          (size_t)(source->quote.text - source->text.text));
    print_bits(source->score);
    print("\n");
  }
  return true;
}

static int report_failure(void) {
  char text[256];
  print("%s\n", thimble_error_format(&error, text, sizeof text));
  return 1;
}

#if __STDC_HOSTED__
int main(int argc, char** argv) {
  if (argc != 3) return 2;
  thimble_mapping encoder;
  thimble_mapping index;
  if (thimble_map_file(argv[1], &encoder, &error)) return report_failure();
  if (thimble_map_file(argv[2], &index, &error)) return report_failure();
  return embed(encoder.data, encoder.size) && search(index.data, index.size) ? 0 : report_failure();
}
#else
int main(void) {
  const size_t room = 16 << 20;
  if (!embed(link_files_start, room) || !search(link_files_start + room, room)) {
    return report_failure();
  }
  print("stack: %zu\n", stack_used_bytes());
  return 0;
}
#endif
