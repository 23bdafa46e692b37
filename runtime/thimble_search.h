/* Embeddings, reranking, and the search of an index. docs/search.md walks through it.
 *
 * The rules at the top of thimble.h hold. There is no pool here: a call lays out the arena that it
 * is given, and zeroes it before it returns. So an open file may be shared by any threads, each
 * with an arena of its own, and one arena may serve any files in turn.
 *
 * Of thimble_options these calls read `context` (the most tokens of a text or a pair; default: the
 * encoder's own limit), `batch`, `backend` and the threads. `options` may be NULL. No result
 * depends on the batch, the backend or the threads.
 */
#ifndef THIMBLE_SEARCH_H
#define THIMBLE_SEARCH_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include "thimble.h"

#ifdef __cplusplus
extern "C" {
#endif

/* UTF-8, with no NUL at its end. It will not grow. */
typedef struct thimble_text {
  const char* text;
  size_t size;
} thimble_text;

/* ---- Encoders ---- */

/* Opaque, and the caller's. */
typedef struct thimble_encoder {
  uint64_t opaque[64];
} thimble_encoder;

/* As thimble_model_open and thimble_model_verify, for a packed embedding or reranking model. */
THIMBLE_API thimble_status thimble_encoder_open(thimble_encoder* encoder, const void* data,
                                                size_t size, thimble_error* error);
THIMBLE_API thimble_status thimble_encoder_verify(thimble_encoder* encoder, bool* done,
                                                  thimble_error* error);

typedef struct thimble_encoder_info {
  size_t struct_size;
  uint32_t dimensions; /* of an embedding; 0 for a reranker */
  uint32_t max_tokens; /* of a text or a pair, with the special tokens around it */
} thimble_encoder_info;

THIMBLE_API thimble_status thimble_encoder_describe(const thimble_encoder* encoder,
                                                    thimble_encoder_info* info,
                                                    thimble_error* error);

/* The arena that the next three need. It is the same on 32- and 64-bit targets. */
THIMBLE_API thimble_status thimble_encoder_plan(const thimble_encoder* encoder,
                                                const thimble_options* options,
                                                uint64_t* arena_bytes, thimble_error* error);

/* The tokens that the encoder reads for a text, with the special ones around it. `*count` is set
 * even if `capacity` is too small, or the text is too long. */
THIMBLE_API thimble_status thimble_encoder_tokenize(const thimble_encoder* encoder,
                                                    const thimble_options* options,
                                                    const thimble_memory* memory, thimble_text text,
                                                    thimble_token* tokens, size_t capacity,
                                                    size_t* count, thimble_error* error);

/* Fills `count` rows of `dimensions` floats, each of unit length. A text with too many tokens is
 * not cut, but refused with THIMBLE_INPUT_TOO_LONG. */
THIMBLE_API thimble_status thimble_embed(const thimble_encoder* encoder,
                                         const thimble_options* options,
                                         const thimble_memory* memory, const thimble_text* texts,
                                         uint32_t count, float* embeddings, thimble_error* error);

/* Fills `count` scores: a reranker's logits for how well each text answers the question. */
THIMBLE_API thimble_status thimble_rerank(const thimble_encoder* encoder,
                                          const thimble_options* options,
                                          const thimble_memory* memory, thimble_text question,
                                          const thimble_text* texts, uint32_t count, float* scores,
                                          thimble_error* error);

/* ---- Indexes ---- */

/* Opaque, and the caller's. */
typedef struct thimble_index {
  uint64_t opaque[160];
} thimble_index;

/* As thimble_model_open and thimble_model_verify, for a file of `thimble index`. It holds its own
 * encoders, so a search needs nothing else. */
THIMBLE_API thimble_status thimble_index_open(thimble_index* index, const void* data, size_t size,
                                              thimble_error* error);
THIMBLE_API thimble_status thimble_index_verify(thimble_index* index, bool* done,
                                                thimble_error* error);

/* The arena that thimble_search needs. It is the same on 32- and 64-bit targets. */
THIMBLE_API thimble_status thimble_index_plan(const thimble_index* index,
                                              const thimble_options* options, uint64_t* arena_bytes,
                                              thimble_error* error);

/* With a reranker, each of its two texts may take a quarter of `context`: 128 tokens with the usual
 * encoders. With none, each may take 128 tokens, and both together `context` less 2. */
typedef struct thimble_question {
  size_t struct_size;
  thimble_text text;
  thimble_text earlier; /* optional: the question that this one follows up, as "And on Monday?" */
  double strictness;    /* the least score that is answered. Default: 0 */

  /* Optional, and only with one thread: called all through the search, to feed a watchdog or to
   * poll a port. At most 2^19 multiply-adds lie between two calls, or else one batch's with 16 rows
   * of a matrix. It must not touch the arena. */
  void (*heartbeat)(void* user);
  void* heartbeat_user;
} thimble_question;

/* Its texts lie in the index. It will not grow. */
typedef struct thimble_source {
  thimble_text file, heading, text;
  thimble_text quote;   /* the deciding sentence or two, within `text` */
  thimble_text lead_in; /* if the quote is from a list, what introduces that. Show it first: an
                         * item of "You may not:" means the opposite without it */
  uint32_t passage;     /* its number in the index */
  float score;          /* the evidence for it, less what the question needs */
} thimble_source;

#define THIMBLE_SOURCES 3

typedef struct thimble_answer {
  size_t struct_size;
  bool answered; /* if not, the sources are only the nearest, and are not for a visitor to see */
  float score;   /* the highest of the sources' */
  uint32_t source_count;
  thimble_source sources[THIMBLE_SOURCES]; /* the best first */
} thimble_answer;

THIMBLE_API thimble_status thimble_search(const thimble_index* index,
                                          const thimble_options* options,
                                          const thimble_memory* memory,
                                          const thimble_question* question, thimble_answer* found,
                                          thimble_error* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
