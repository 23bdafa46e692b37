/* Thimble's C API. docs/api.md walks through it.
 *
 * Memory   Nothing here allocates. A model is read in place, and a pool and its sessions live in
 *          the caller's arena. There is nothing to free: stop calling, and reuse the memory.
 * Errors   A call returns a status and, if `error` is not NULL, fills it in. Handles stay usable.
 * Structs  Zero one, set `struct_size` to its sizeof, and fill in what you need. Zero is a default.
 * Threads  A verified model may be shared by any threads. A pool and its sessions take one call at
 *          a time, from any thread. Different pools are independent.
 * Pointers A struct and its strings are read only during the call, unless a comment says otherwise.
 *          Callbacks and their `user` are kept. Names and details that come back are static.
 * Versions Later versions add functions, enum values, and fields at the end of structs that have a
 *          `struct_size`, so expect values that are not listed here.
 */
#ifndef THIMBLE_H
#define THIMBLE_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define THIMBLE_API __attribute__((visibility("default")))
#else
#define THIMBLE_API
#endif

#define THIMBLE_VERSION "0.2.0"
#define THIMBLE_ARENA_ALIGNMENT 64

/* Of the library, which may be later than this header. */
THIMBLE_API const char* thimble_version(void);

/* ---- Errors ---- */

typedef int32_t thimble_status;
enum {
  THIMBLE_OK = 0,
  THIMBLE_INVALID_ARGUMENT = 1,
  THIMBLE_UNSUPPORTED = 2, /* a newer file, or a backend or feature that is not here */
  THIMBLE_WRONG_FILE = 3,  /* not a file of the kind asked for */
  THIMBLE_DAMAGED = 4,     /* cut short, or a checksum or a shape is wrong */
  THIMBLE_MISMATCH = 5,    /* a file of another model, KV format, arithmetic or request */
  THIMBLE_BUFFER_TOO_SMALL = 6,
  THIMBLE_INPUT_TOO_LONG = 7, /* more than `max_input_bytes` */
  THIMBLE_INVALID_UTF8 = 8,   /* `needed` is the offset of the first bad byte */
  THIMBLE_CONTEXT_FULL = 9,
  THIMBLE_CACHE_FULL = 10, /* every KV block is pinned or in use */
  THIMBLE_NON_FINITE = 11, /* the model computed an infinity or a NaN */
  THIMBLE_BUSY = 12,       /* every session is open */
  THIMBLE_SYSTEM = 13,     /* storage or the system failed; `needed` is its error number */
  THIMBLE_DEAD_END = 14,   /* no token of the vocabulary can continue the grammar */
  /* For these two `needed` is the system's error number, or 0. */
  THIMBLE_NO_DEVICE = 15,    /* the accelerator, its driver or its array image is not here */
  THIMBLE_DEVICE_FAILED = 16 /* it timed out, ran out of memory or reported a fault */
};

/* It will not grow: a new status gives the two numbers a meaning of its own. */
typedef struct thimble_error {
  thimble_status status;
  const char* detail; /* the cause, in a static string */
  uint64_t needed;    /* if something did not fit: the bytes or tokens that it takes */
  uint64_t available; /* and how many there are */
} thimble_error;

/* Writes a line that names the cause, with its numbers; cuts it to `capacity`. Returns `text`. */
THIMBLE_API const char* thimble_error_format(const thimble_error* error, char* text,
                                             size_t capacity);

/* ---- Models ---- */

typedef uint32_t thimble_token;

/* Opaque. It is the caller's, so that a model can be planned before there is an arena, and must
 * stay where it is while a pool uses it. */
typedef struct thimble_model {
  uint64_t opaque[256];
} thimble_model;

/* Checks the metadata of a .thimble file, and reads no weights. `data` is 8-byte aligned (64 is
 * faster), and must stay valid. Memory of your own must stay unchanged too, but a file of
 * thimble_map_file is watched. */
THIMBLE_API thimble_status thimble_model_open(thimble_model* model, const void* data, size_t size,
                                              thimble_error* error);

/* Checks the next MiB of weights. Call it until `*done`: a pool takes only a verified model. A
 * table of per-layer embeddings is left out: a step checks what it reads of that, and fails with
 * THIMBLE_DAMAGED. */
THIMBLE_API thimble_status thimble_model_verify(thimble_model* model, bool* done,
                                                thimble_error* error);

typedef struct thimble_model_info {
  size_t struct_size;
  const char* architecture;
  uint32_t layers, heads, kv_heads, head_size, vocabulary; /* where layers differ, the most */
  uint32_t trained_context;
  uint32_t weight_bits; /* of a code in the first layer's `up` matrix; others may differ */
  bool has_tokenizer, has_chat_format;
  const char* chat_format; /* such as "chatml", "llama3" or "gemma"; "none" if it has none */
  /* How it writes a call's arguments: "json", "xml", "python" or "gemma". "none" takes no tools. */
  const char* tool_format;
  const thimble_token* end_tokens; /* any of them ends a reply; they lie inside the model */
  size_t end_token_count;
} thimble_model_info;

THIMBLE_API thimble_status thimble_model_describe(const thimble_model* model,
                                                  thimble_model_info* info, thimble_error* error);

/* ---- Planning ---- */

typedef void (*thimble_task)(void* argument, uint32_t index, uint32_t worker);

/* An accelerator: thimble_posix.h opens one. */
typedef struct thimble_device thimble_device;

/* What a step is doing. */
typedef int32_t thimble_operation;
enum {
  THIMBLE_OPERATION_NONE = 0, /* the step has ended */
  THIMBLE_OPERATION_EMBED = 1,
  THIMBLE_OPERATION_NORM = 2,
  THIMBLE_OPERATION_PROJECT = 3, /* attention's matrices */
  THIMBLE_OPERATION_ENCODE = 4,  /* RoPE, and keys and values into tiles */
  THIMBLE_OPERATION_ATTEND = 5,
  THIMBLE_OPERATION_RECUR = 6, /* a recurrent layer, with its matrices */
  THIMBLE_OPERATION_FEED_FORWARD = 7,
  THIMBLE_OPERATION_OUTPUT = 8, /* the logits */
  THIMBLE_OPERATION_SAMPLE = 9,
  THIMBLE_OPERATION_CACHE = 10, /* checksums and reuse */
  THIMBLE_OPERATION_DEVICE = 11 /* whatever an accelerator was given */
};
THIMBLE_API const char* thimble_operation_name(thimble_operation operation);

#define THIMBLE_NO_CHECKPOINTS 0xFFFFFFFFU
#define THIMBLE_NO_DRAFT 0xFFFFFFFFU
#define THIMBLE_MAX_DRAFT 15U

typedef struct thimble_options {
  size_t struct_size;
  uint32_t context;      /* tokens a session can hold. Default: that which the model was fitted for,
                          * or else as trained, at most 8,192 */
  uint32_t batch;        /* the most tokens that one step evaluates, in all. Default: 32 */
  uint32_t threads;      /* default: 1 */
  uint32_t sessions;     /* default: 1 */
  uint32_t cache_tokens; /* KV positions in all, pinned too. Default: sessions * context */
  uint32_t file_tokens;  /* the largest prefix file. Default: 131,072, or twice the cache */
  uint32_t max_input_bytes; /* the longest text or message. Default: 8 * context */
  /* How many copies of a session's state are cached, besides its own. The state is the KV cache's
   * recent window, and what window and recurrent layers remember; reuse ends at such a copy.
   * Default: 2 * sessions + 1, or fewer in a short context. Or THIMBLE_NO_CHECKPOINTS. */
  uint32_t checkpoints;
  const char* kv;        /* "auto" (default), "tq4", "k5v3", "f16", or mean bits: "3.5" */
  const char* kv_layers; /* overrides, such as "first=tq8,3-5=k6v4,last=f16" */
  const char* backend;   /* of the processor: "auto" (default), "scalar", "avx2", "neon"... */

  /* Runs task(argument, i, worker) once for each i below `count`, and returns when all are done.
   * `worker` is below `threads`, and no two running tasks share one. Needed if threads > 1. */
  void (*run_tasks)(void* user, thimble_task task, void* argument, uint32_t count);
  void* run_tasks_user;

  /* Receives warnings, such as weights or a KV setting that harm this model. Optional. */
  void (*warn)(void* user, const char* message);
  void* warn_user;

  /* Optional: it runs what it can, and the pool's memory is that of thimble_device_reserve. */
  thimble_device* device;

  /* Optional: called on the stepping thread as each operation begins, and with
   * THIMBLE_OPERATION_NONE as the step ends. It must not call the pool or its sessions. */
  void (*trace)(void* user, thimble_operation operation);
  void* trace_user;

  /* The most tokens of a reply that one pass guesses and checks, or THIMBLE_NO_DRAFT. It changes
   * only the speed. Each takes a row of logits. Default: up to 7, as many as take little memory. */
  size_t draft;

  /* The most work in one step, down to a fraction of a token; a unit is about one multiply-add.
   * It changes no result. With it, nothing is drafted, each pass serves one session, and the batch
   * is lowered if it has to be. Default: no limit, so a step is a whole pass. */
  size_t step_work;
} thimble_options;

/* The same on 32- and 64-bit targets, but not in every version of the library. */
typedef struct thimble_plan {
  size_t struct_size;
  uint64_t arena_bytes;    /* the sum of the next six */
  uint64_t kv_bytes;       /* keys and values, with their scales */
  uint64_t state_bytes;    /* windows of both kinds and recurrent state, with checkpoints */
  uint64_t scratch_bytes;  /* shared in turn by the tokenizer, the model and the sampler */
  uint64_t position_bytes; /* the rotary phases of each block */
  uint64_t cache_bytes;    /* the pool and the prefix cache's tables */
  uint64_t session_bytes;  /* tokens, block lists and text held back */
  uint64_t weights_bytes;  /* the model file: read in place, and not part of the arena */
  uint64_t device_bytes;   /* the device's own buffers, which are not part of it either */
  uint32_t context, batch, threads, sessions, cache_tokens, max_input_bytes;
  uint32_t checkpoints;     /* 0 if the model has no state */
  char kv_warning[200];     /* empty, unless the setting harms this model; it names a safe one */
  bool kv_kl_measured;      /* `pack` measured these very widths; otherwise kv_kl is interpolated */
  double kv_kl;             /* expected KL divergence from an f16 cache; negative if unknown */
  double kv_bits_per_value; /* with the scales and one recent window, at this context */
  double kv_recall_kl;      /* as kv_kl, on passages that are repeated from far back */
  double weights_kl;        /* measured KL divergence from f16 weights; negative if unknown */
  char weights_warning[128]; /* empty, unless the weights harm this model */
  uint64_t draft;            /* 0 if nothing is drafted */
  uint64_t table_bytes; /* of weights_bytes: a table of which only the tokens in use are read */
  uint64_t step_work;   /* the most work in one step: the limit, or else that of a full batch */
  uint64_t token_work;  /* about that of one token of a reply, at the end of the context */
} thimble_plan;

/* `options` may be NULL. */
THIMBLE_API thimble_status thimble_plan_memory(const thimble_model* model,
                                               const thimble_options* options, thimble_plan* plan,
                                               thimble_error* error);

/* The longest context, up to the trained one, whose arena is at most `arena_bytes`. */
THIMBLE_API thimble_status thimble_plan_context(const thimble_model* model,
                                                const thimble_options* options,
                                                uint64_t arena_bytes, uint32_t* context,
                                                thimble_error* error);

/* ---- Pools: the arena, its KV blocks and the prefix cache ---- */

typedef struct thimble_pool thimble_pool;
typedef struct thimble_session thimble_session;

/* Buffers are aligned to THIMBLE_ARENA_ALIGNMENT and may hold anything. The pool lives in them. */
typedef struct thimble_memory {
  size_t struct_size;
  void* arena;
  size_t arena_bytes;
  void* kv; /* optional: a second buffer for the plan's kv_bytes, which the arena then lacks */
  size_t kv_bytes;
} thimble_memory;

THIMBLE_API thimble_status thimble_pool_create(const thimble_model* model,
                                               const thimble_options* options,
                                               const thimble_memory* memory, thimble_pool** pool,
                                               thimble_error* error);

/* Why a cached block was not reused. */
typedef int32_t thimble_refusal;
enum {
  THIMBLE_REFUSAL_NONE = 0,
  THIMBLE_REFUSAL_CHECKSUM = 1,
  THIMBLE_REFUSAL_UNREADABLE_FILE = 2,
  THIMBLE_REFUSAL_OTHER_MODEL = 3, /* weights, RoPE, rotation or conditioning */
  THIMBLE_REFUSAL_OTHER_KV_FORMAT = 4,
  THIMBLE_REFUSAL_OTHER_ARITHMETIC = 5,
  THIMBLE_REFUSAL_NO_CHECKPOINT = 6, /* the blocks were there; it is not counted as a refused one */
  THIMBLE_REFUSAL_SLOTS = 16
};
THIMBLE_API const char* thimble_refusal_name(thimble_refusal refusal);

typedef struct thimble_pool_stats {
  size_t struct_size;
  const char* backend; /* the device's name, if there is one */
  uint32_t blocks, blocks_in_use, blocks_cached, blocks_pinned; /* in the arena; 32 tokens each */
  uint32_t file_blocks;
  uint64_t reused_tokens, evaluated_tokens, evicted_blocks;
  uint64_t refused_blocks[THIMBLE_REFUSAL_SLOTS]; /* by thimble_refusal */
} thimble_pool_stats;

THIMBLE_API thimble_status thimble_pool_describe(const thimble_pool* pool,
                                                 thimble_pool_stats* stats, thimble_error* error);

/* Checks the next MiB of the model again, and sets `*done` at the end of each round. Call it while
 * idle, to catch rot. After THIMBLE_DAMAGED the arena's blocks are dropped, and steps and saves
 * fail in the same way until the model is whole again. */
THIMBLE_API thimble_status thimble_pool_verify(thimble_pool* pool, bool* done,
                                               thimble_error* error);

/* Plain text to tokens: no BOS, and a control token's spelling stays text. `*count` is set even
 * if `capacity` is too small. */
THIMBLE_API thimble_status thimble_tokenize(thimble_pool* pool, const char* text, size_t size,
                                            thimble_token* tokens, size_t capacity, size_t* count,
                                            thimble_error* error);

/* The same with no pool, and with a model that need not be verified. `scratch` is aligned as an
 * arena is, and has the bytes that thimble_plan_tokenize gives for a text of `size`, or more. */
THIMBLE_API thimble_status thimble_model_tokenize(const thimble_model* model, const char* text,
                                                  size_t size, void* scratch, size_t scratch_bytes,
                                                  thimble_token* tokens, size_t capacity,
                                                  size_t* count, thimble_error* error);
THIMBLE_API thimble_status thimble_plan_tokenize(const thimble_model* model, size_t size,
                                                 uint64_t* scratch_bytes, thimble_error* error);

/* A token's bytes, inside the model. They need not be whole UTF-8. */
THIMBLE_API thimble_status thimble_token_bytes(const thimble_model* model, thimble_token token,
                                               const char** bytes, size_t* size,
                                               thimble_error* error);

/* ---- Grammars ---- */

/* A grammar is a table of words that says which replies are allowed. `thimble grammar` compiles one
 * from a JSON Schema, for any model and any target. Replies nest at most this deep. */
#define THIMBLE_GRAMMAR_DEPTH 32

/* Builds the grammar of a reply that is exactly one of `choices`: at most 1,024, of 32 KiB in all.
 * It takes 5 words, and at most 3 for each byte. `*count` is set even if `capacity` is too small.
 */
THIMBLE_API thimble_status thimble_grammar_choices(const char* const* choices, size_t choice_count,
                                                   uint32_t* words, size_t capacity, size_t* count,
                                                   thimble_error* error);

/* ---- Tools ---- */

#define THIMBLE_MAX_TOOLS 128U

/* A function that the model may call. It will not grow, since it comes in arrays. */
typedef struct thimble_tool {
  const char* name;        /* 1 to 64 ASCII letters, digits, underscores, dashes and dots */
  const char* description; /* optional */
  const char* parameters;  /* a JSON Schema of an object, as text; NULL if it takes none */
  /* Optional: the table of `parameters`, which then holds the arguments in any model's format.
   * Without one they are a well-formed object, but may not fit the schema. */
  const uint32_t* grammar;
  size_t grammar_words;
  bool is_disabled; /* it may not be called, but is declared, so that the prompt stays cached */
} thimble_tool;

/* ---- Sessions ---- */

THIMBLE_API thimble_status thimble_session_open(thimble_pool* pool, thimble_session** session,
                                                thimble_error* error);

/* Gives the session back. Its blocks stay cached. */
THIMBLE_API void thimble_session_close(thimble_session* session);

/* Whether a reasoning model thinks before it answers. Other models take no notice. */
typedef int32_t thimble_thinking;
enum {
  THIMBLE_THINKING_DEFAULT = 0, /* as its own template has it; off if there is a grammar */
  THIMBLE_THINKING_ON = 1,
  THIMBLE_THINKING_OFF = 2
};

/* For `reserve_tokens`: `max_tokens`, but at most a quarter of what the system prompt leaves of the
 * context. Any reserve that cannot be met is taken for this. */
#define THIMBLE_RESERVE_SHARE 0xFFFFFFFFU
/* For `logits_from`: reuse whatever is cached, and give rows only for the tokens after it. */
#define THIMBLE_LOGITS_AFTER_REUSE 0xFFFFFFFFU

#define THIMBLE_MAX_TOP_LOGPROBS 20U

typedef struct thimble_bias {
  thimble_token token;
  float bias; /* is added to its logit: -100 to 100 */
} thimble_bias;

typedef struct thimble_request {
  size_t struct_size;
  uint32_t max_tokens; /* to generate; 0 only evaluates the prompt */

  float temperature; /* 0 is greedy */
  uint32_t top_k;    /* 0 is off, as for the next three */
  float top_p, min_p;
  float repetition_penalty;   /* as in transformers: once for each distinct token in the window */
  uint32_t repetition_window; /* in tokens; 0 is the whole context */

  /* Copied: at most 16 strings, of 512 bytes in all. They do not end a chat reply's thought, or a
   * reply with a grammar. One that spells a control token stops at that token. */
  const char* const* stop;
  uint32_t stop_count;
  bool ignore_end; /* do not stop at the model's end token */
  bool no_reuse;   /* evaluate the whole prompt, whatever is cached */

  bool control_tokens; /* text prompts: read "<|im_start|>" and the like as control tokens */
  bool no_reply;       /* chats: end after the last message, as for a prefix to be pinned */
  bool drop_old_turns; /* chats: make room for the prompt and for `reserve_tokens` */
  uint32_t reserve_tokens;
  thimble_thinking thinking; /* chats; it may change the system prompt, so set it for a pin too */

  /* Optional, and not with `ignore_end`: only tokens that keep to this grammar are drawn, and a
   * reply that stops with THIMBLE_STOP_END matches it whole. The table is checked at the start, and
   * read in place until the request ends. */
  const uint32_t* grammar;
  size_t grammar_words;

  /* Optional: `logits_rows` rows of `vocabulary` floats. Each step fills it with the logits of the
   * next tokens from position `logits_from` on, which are evaluated even if they are cached. After
   * thimble_session_append, only tokens that the session had not evaluated get a row. */
  float* logits;
  uint32_t logits_rows, logits_from;

  uint64_t seed; /* of the sampler */

  /* Any number that stands for a client. A request reuses only blocks that are pinned, are in the
   * attached file, or were left by the same owner, so no hit tells it what another has sent. */
  uint64_t cache_owner;

  /* Chats: what the model may call. The array and all that it points to are read in place until
   * the request ends, and by thimble_session_call. A `grammar` then holds only the answer. */
  const thimble_tool* tools;
  size_t tool_count;
  bool must_call; /* the reply is calls alone, and at least one */
  bool one_call;  /* it ends with its first call */

  bool logprobs;         /* each token comes with its `logprob` */
  bool allow_loops;      /* never end with THIMBLE_STOP_LOOP; `ignore_end` implies it */
  uint32_t top_logprobs; /* so many of the likeliest tokens come too; it implies `logprobs` */

  /* Optional, and not with `grammar`, `tools`, `logit_bias` or `ignore_end`: the reply is one of
   * these texts, of which there are at most 1,024, with 32 KiB in all. Each is scored whole, with
   * the reply's ending there, and `choice_probabilities`, which has room for them all, gets its
   * share of their total. Both are used in place until the request ends. Of the sampler's settings
   * only the temperature and the seed apply. With a `max_tokens` of 0 they are only scored. */
  const char* const* choices;
  size_t choice_count;
  float* choice_probabilities;

  /* As OpenAI has them, from -2 to 2: taken from the logit of each token that the reply has so far,
   * once, and once for each time that it has it. */
  float presence_penalty, frequency_penalty;
  const thimble_bias* logit_bias; /* read in place until the request ends */
  uint64_t logit_bias_count;

  /* If not 0, a reply that is cut short by `max_tokens` or the context keeps the text that it is
   * holding back, such as half a character, for thimble_session_resume to give. */
  uint64_t will_resume;
} thimble_request;

/* Fills in the model's own sampling settings, and no limit on length. */
THIMBLE_API thimble_status thimble_request_defaults(const thimble_model* model,
                                                    thimble_request* request, thimble_error* error);

typedef int32_t thimble_role;
enum {
  THIMBLE_ROLE_SYSTEM = 0,
  THIMBLE_ROLE_USER = 1,
  THIMBLE_ROLE_ASSISTANT = 2,
  /* A call's result. Results follow the calls of their turn, in the same order, or an assistant's
   * message that spells them out. */
  THIMBLE_ROLE_TOOL = 3,
  /* A call that the assistant made, after its message if it also said something. Whatever the
   * model's format, the text is the JSON {"name": "...", "arguments": {...}}. */
  THIMBLE_ROLE_CALL = 4
};

/* It will not grow, since it comes in arrays: more about messages would go in the request. */
typedef struct thimble_message {
  thimble_role role;
  const char* text;
  size_t size;
} thimble_message;

/* Each of these ends the session's last request and starts one with the whole prompt, which is
 * copied. Whatever prefix of it is cached and validates is reused. If a chat ends with the
 * assistant's message, the reply goes on from that message. */
THIMBLE_API thimble_status thimble_session_start_tokens(thimble_session* session,
                                                        const thimble_token* tokens, size_t count,
                                                        const thimble_request* request,
                                                        thimble_error* error);
THIMBLE_API thimble_status thimble_session_start_text(thimble_session* session, const char* text,
                                                      size_t size, const thimble_request* request,
                                                      thimble_error* error);
THIMBLE_API thimble_status thimble_session_start_chat(thimble_session* session,
                                                      const thimble_message* messages, size_t count,
                                                      const thimble_request* request,
                                                      thimble_error* error);

/* Starts a request whose prompt is the session's tokens and then these: for a sampler of your own.
 * A refusal leaves the session as it was. */
THIMBLE_API thimble_status thimble_session_append(thimble_session* session,
                                                  const thimble_token* tokens, size_t count,
                                                  const thimble_request* request,
                                                  thimble_error* error);

typedef int32_t thimble_stop;
enum {
  THIMBLE_STOP_NONE = 0,   /* not done: step again */
  THIMBLE_STOP_END = 1,    /* the model's end token, or the grammar allows nothing more */
  THIMBLE_STOP_LENGTH = 2, /* max_tokens */
  THIMBLE_STOP_STRING = 3,
  THIMBLE_STOP_CONTEXT = 4, /* the context is full, so the reply is cut short */
  THIMBLE_STOP_LOOP = 5,    /* the reply was stuck, and repeated itself */
  THIMBLE_STOP_CALLS = 6    /* as THIMBLE_STOP_END, but it has called tools and waits for results */
};
THIMBLE_API const char* thimble_stop_name(thimble_stop stop);

typedef struct thimble_logprob {
  thimble_token token;
  float logprob;
} thimble_logprob;

typedef struct thimble_step {
  size_t struct_size;
  thimble_stop stop;

  /* What this step made. */
  const char* text; /* whole UTF-8, often empty; valid until the next call on the session */
  size_t text_size;
  bool has_token;
  thimble_token token;
  uint32_t logits_position, logits_count; /* the rows now in the request's `logits` */

  /* The request so far. */
  uint32_t prompt_tokens, reused_tokens, generated_tokens;
  uint32_t position; /* how many tokens are in the KV cache */
  uint32_t refused_blocks;
  thimble_refusal refusal;   /* the last reason */
  uint32_t missed_tokens;    /* cached, but evaluated again for lack of a checkpoint */
  uint32_t dropped_messages; /* by drop_old_turns */
  uint32_t dropped_tokens;
  uint32_t skipped_bytes; /* of the prompt, which the vocabulary has no token for */
  uint64_t logits_hash;   /* of the raw logits that each generated token was drawn from */
  uint64_t passes; /* over the weights that drew tokens: with drafts, fewer than the tokens */

  /* The parts of `text`, which last as long. A reasoning model's thought comes without its markers
   * and the line breaks beside them. All the rest is the answer. Calls are in neither. */
  const char* thought;
  size_t thought_size;
  const char* answer;
  size_t answer_size;

  /* Calls, as they are made; thimble_session_call gives them whole. `call_count` grows by at most 1
   * in a step, once a call's tool is known. `arguments` is the next piece of that call's JSON. */
  const char* arguments;
  size_t arguments_size;
  uint32_t call_count;
  uint32_t tool; /* of the newest call: its index in the request's `tools` */

  /* If the request asks for them: natural logarithms of the model's own probabilities, before any
   * grammar, penalty, bias or temperature. The likeliest come first, and last as long as `text`. */
  const thimble_logprob* top_logprobs;
  size_t top_logprob_count;
  float logprob;        /* of `token` */
  uint32_t choice;      /* at the end of a request with `choices`: the index of the reply */
  double reply_logprob; /* the sum of `logprob` over the reply so far */

  uint64_t work; /* that this step did, if the pool has a `step_work` */
} thimble_step;

/* Does a bounded piece of work: validates about a MiB, evaluates one batch and perhaps gives a
 * token, or gives the next token of a draft that was right. To cancel, stop calling. After
 * THIMBLE_CACHE_FULL the step may be tried again; any other error ends the request.
 *
 * With `step_work` a pass may take many steps, and the steps of other sessions help to finish it.
 * So close or wipe a cancelled session before you free what its request points to. */
THIMBLE_API thimble_status thimble_session_step(thimble_session* session, thimble_step* step,
                                                thimble_error* error);

/* Is given what thimble_session_step would have given for this session. The two structs last only
 * for the call. It may read the session's tokens, but must not otherwise call the pool or its
 * sessions. */
typedef void (*thimble_step_report)(void* user, thimble_session* session, const thimble_step* step,
                                    const thimble_error* outcome);

/* Steps every session whose request has not ended, with one pass over the weights for them all, and
 * then reports on each. Their results are the same as if each had stepped alone. They share `batch`
 * rows, and take turns if there are more of them than that; beside a reply, prompts get 16 rows.
 * While one has tokens of a draft to give, the others wait for it. A session's error is only
 * reported.
 * `*running` becomes the number that have to step again. To cancel a request, close its session. */
THIMBLE_API thimble_status thimble_pool_step(thimble_pool* pool, thimble_step_report report,
                                             void* user, uint32_t* running, thimble_error* error);

/* The prompt and what was generated; valid until the next call on the session. */
THIMBLE_API thimble_status thimble_session_tokens(const thimble_session* session,
                                                  const thimble_token** tokens, size_t* count,
                                                  thimble_error* error);

typedef struct thimble_call {
  size_t struct_size;
  const char* name;      /* the tool's own string */
  const char* arguments; /* a JSON object, within `message`; it does not end with a NUL */
  size_t arguments_size;
  thimble_message message; /* the call, to be added to the chat before its result */
  size_t tool;             /* its index in the request's `tools` */
} thimble_call;

/* Writes a call of the reply, by its number from 0, into `buffer`, which `call` then points into. A
 * call that a limit has cut short is refused, with THIMBLE_INVALID_ARGUMENT. */
THIMBLE_API thimble_status thimble_session_call(const thimble_session* session, uint32_t number,
                                                char* buffer, size_t capacity, thimble_call* call,
                                                thimble_error* error);

/* Writes one argument, with a NUL: a string as its plain text, and any other value as JSON. One
 * that the call does not have is THIMBLE_INVALID_ARGUMENT. */
THIMBLE_API thimble_status thimble_call_argument(const thimble_call* call, const char* name,
                                                 char* text, size_t capacity, thimble_error* error);

/* Writes all that is needed to go on with the session's reply later, in any pool of this model. It
 * holds the prompt and the reply as tokens. `*size` is set even if `capacity` is too small. */
THIMBLE_API thimble_status thimble_session_save_reply(const thimble_session* session, void* data,
                                                      size_t capacity, size_t* size,
                                                      thimble_error* error);

/* Starts a request that goes on from a saved reply, with the tokens and text that it would have had
 * with no break. `request` is the one that it began with, or else THIMBLE_MISMATCH, but the seed is
 * the saved one, and `max_tokens`, which counts the saved tokens too, may differ. The tokens are
 * the same only with the same KV format and arithmetic. `data` need not be aligned, and is copied.
 */
THIMBLE_API thimble_status thimble_session_resume(thimble_session* session, const void* data,
                                                  size_t size, const thimble_request* request,
                                                  thimble_error* error);

/* Keeps the blocks of a finished request through evictions, wipes and saves. With window or
 * recurrent layers that takes one of the plan's checkpoints, and a second if another is still left.
 */
THIMBLE_API thimble_status thimble_session_pin(thimble_session* session, thimble_error* error);

/* Makes every pinned block, in the arena and in the attached file, an ordinary cached one. */
THIMBLE_API void thimble_pool_unpin(thimble_pool* pool);

/* Forgets a visitor: zeroes the session, the scratch memory, and every block in the arena that is
 * neither pinned nor held by another session. */
THIMBLE_API void thimble_session_wipe(thimble_session* session);

/* The same with no session, for when all of them are in use. */
THIMBLE_API void thimble_pool_wipe(thimble_pool* pool);

/* ---- Prefix files ---- */

/* The tokens of a text that a prefix file pins, by its number from 0; `*count` is 0 past the last.
 * It reads files of any model, KV format and arithmetic: to rebuild one that is refused, evaluate
 * and pin each text, and save. `*count` is set even if `capacity` is too small. */
THIMBLE_API thimble_status thimble_prefix_pinned(const void* data, size_t size, uint32_t number,
                                                 thimble_token* tokens, size_t capacity,
                                                 size_t* count, thimble_error* error);

/* Uses a prefix file in place, instead of any before it; a size of 0 detaches. `data` is 8-byte
 * aligned and stays valid until then. A refused file is counted, and leaves none attached. */
THIMBLE_API thimble_status thimble_pool_attach(thimble_pool* pool, const void* data, size_t size,
                                               thimble_error* error);

/* One replaceable file. Callbacks return 0, or an error number of their own. */
typedef struct thimble_storage {
  size_t struct_size;
  void* user;
  /* The last committed content, readable in place until the next commit; size 0 if none. */
  void (*view)(void* user, const void** data, size_t* size);
  int32_t (*begin)(void* user, uint64_t size);
  int32_t (*append)(void* user, const void* data, size_t size);
  /* Atomically and durably replaces the content with what was appended. */
  int32_t (*commit)(void* user);
  /* Drops what was appended. It follows any `begin` that is not committed, also a failed one. */
  void (*abort)(void* user);
} thimble_storage;

/* Starts to save the pinned blocks and, if `session` is not NULL, that session's. A save that is
 * under way is abandoned. */
THIMBLE_API thimble_status thimble_pool_save(thimble_pool* pool, const thimble_storage* storage,
                                             thimble_session* session, thimble_error* error);

typedef int32_t thimble_save_state;
enum {
  THIMBLE_SAVE_RUNNING = 0,
  THIMBLE_SAVE_WRITTEN = 1,  /* and the new file is attached */
  THIMBLE_SAVE_UNCHANGED = 2 /* the storage has every block already, so nothing was written */
};

/* Validates or writes about a MiB. No new block is written until the whole model has been
 * verified again. Sessions may step in between. An error ends the save. */
THIMBLE_API thimble_status thimble_pool_save_step(thimble_pool* pool, thimble_save_state* state,
                                                  thimble_error* error);

/* Memory-mapped raw flash. Offsets count from `base`, and callbacks return 0 or an error number. */
typedef struct thimble_flash {
  size_t struct_size;
  void* user;
  const void* base;   /* 8-byte aligned */
  size_t size;        /* at least two erase blocks; a file can take just under half */
  size_t erase_bytes; /* a multiple of page_bytes */
  size_t page_bytes;  /* a multiple of 32 */
  void* page_buffer;  /* page_bytes of RAM */
  int32_t (*erase)(void* user, size_t offset);
  int32_t (*program)(void* user, size_t offset, const void* page);
} thimble_flash;

typedef struct thimble_flash_state {
  uint64_t opaque[32];
} thimble_flash_state;

/* The error numbers that flash storage adds to those of its callbacks. */
enum { THIMBLE_FLASH_FULL = -1, THIMBLE_FLASH_MISREAD = -2 };

/* Makes storage of flash, in two slots, so that a power cut leaves the old file or the new one.
 * `state` must stay where it is while `storage` is used. */
THIMBLE_API thimble_status thimble_flash_storage(const thimble_flash* flash,
                                                 thimble_flash_state* state,
                                                 thimble_storage* storage, thimble_error* error);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
