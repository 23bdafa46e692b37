/* The hosted library: the work that needs a heap, files and a network. It opens a model by name,
 * packs one, and compiles schemas. docs/hosted.md walks through it.
 *
 * libthimble_hosted also has all that the other headers declare, so link it in place of libthimble.
 *
 * Errors   A call returns a status. If `failure` is not NULL, `*failure` becomes NULL after a
 *          success, and otherwise a failure that the caller frees. Nothing throws, exits or prints.
 * Structs  As in thimble.h. Options may be NULL, for the defaults.
 * Threads  Any calls may run at once. They read the environment, which must not change meanwhile.
 * Pointers Arguments are read only during the call. Each call that frees something takes NULL too.
 */
#ifndef THIMBLE_HOSTED_H
#define THIMBLE_HOSTED_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming, performance-enum-size): this is C. */
#include "thimble_posix.h"
#include "thimble_search.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Failures ---- */

/* The statuses that this library adds to those of thimble.h. */
enum {
  THIMBLE_CANCELLED = 64,  /* by the observer */
  THIMBLE_NETWORK = 65,    /* the hub is busy, or out of reach: a later try may succeed */
  THIMBLE_BAD_SETTING = 66 /* an option that cannot be read, or that is not for this model */
};

typedef struct thimble_failure {
  thimble_status status;
  const char* message; /* the whole of it, as the command would print it */
} thimble_failure;

THIMBLE_API void thimble_failure_free(const thimble_failure* failure);

/* ---- Following long work ---- */

typedef struct thimble_progress {
  size_t struct_size;
  const char* stage;   /* such as "downloading model.safetensors" or "calibrating" */
  double share;        /* 0 to 1: of the file in a download, and of all the stages in a pack */
  double seconds;      /* since that began */
  double seconds_left; /* an estimate; negative if there is none */
  bool has_ended;      /* this is the stage's last report, whether or not it succeeded */
} thimble_progress;

/* Each callback is optional. It runs on the calling thread, must return, and is given what lasts
 * only until then. */
typedef struct thimble_observer {
  size_t struct_size;
  void* user;
  void (*note)(void* user, const char* message); /* what is about to take time, and why */
  void (*warn)(void* user, const char* message);
  void (*progress)(void* user, const thimble_progress* progress);
  /* Is asked often. Once it says true, the call fails with THIMBLE_CANCELLED. No file is left half
   * written, and the next call resumes a download. */
  bool (*is_cancelled)(void* user);
} thimble_observer;

/* As many as the command uses: one for each fast processor that this process has, up to 8. */
THIMBLE_API uint32_t thimble_default_threads(void);

/* ---- Opening a model ---- */

typedef int32_t thimble_kind;
enum { THIMBLE_KIND_ANY = 0, THIMBLE_KIND_LANGUAGE = 1, THIMBLE_KIND_ENCODER = 2 };

typedef struct thimble_open_options {
  size_t struct_size;
  thimble_kind kind; /* a model of another kind is refused */
  uint32_t threads;  /* that pack it. Default: thimble_default_threads() */
  /* Optional: a language model that has to be packed is fitted, as by thimble_pack. */
  uint64_t fit_bytes;
  uint32_t fit_context;
  bool skip_weights; /* a language model is not verified, so it can only plan and tokenize */
  const thimble_observer* observer;
  const char* tokenizer; /* the tokenizer's file, if `name` is a llama2.c checkpoint */
} thimble_open_options;

/* A model's file, mapped and verified. */
typedef struct thimble_hosted thimble_hosted;

/* `name` is what the command takes as MODEL: a name on the hub, a folder, a GGUF file, a llama2.c
 * checkpoint or a .thimble file. All but the last are downloaded and packed on first use, into the
 * command's caches. */
THIMBLE_API thimble_status thimble_hosted_open(const char* name,
                                               const thimble_open_options* options,
                                               thimble_hosted** hosted,
                                               const thimble_failure** failure);

/* One of the first two is NULL. All three last until it is closed. */
THIMBLE_API const thimble_model* thimble_hosted_model(const thimble_hosted* hosted);
THIMBLE_API const thimble_encoder* thimble_hosted_encoder(const thimble_hosted* hosted);
THIMBLE_API const char* thimble_hosted_path(const thimble_hosted* hosted); /* of the packed file */

/* It ends the model's pools too. */
THIMBLE_API void thimble_hosted_close(thimble_hosted* hosted);

/* ---- Packing ---- */

/* Each is the flag of `thimble pack` that it names. An encoder's only setting is `weights`. */
typedef struct thimble_pack_options {
  size_t struct_size;
  const char* weights;           /* "q3" to "q8", mean bits such as "4.4", "quick" or "f16" */
  uint64_t fit_bytes;            /* --fit: for the file and its arena together */
  uint32_t fit_context;          /* -c */
  uint32_t vocabulary;           /* keep only so many tokens */
  thimble_text keep_text;        /* the text itself, and not a file's name */
  thimble_text calibration_text; /* --calibrate: likewise */
  const char* chat_format;
  const char* conditioning;
  /* These three change only the speed. */
  const char* backend;
  uint32_t threads; /* default: thimble_default_threads() */
  uint32_t batch;
  const thimble_observer* observer;
  const char* tokenizer; /* the tokenizer's file, for a llama2.c checkpoint */
} thimble_pack_options;

/* Packs the model `name`, which is downloaded if need be. `output` is written atomically, and only
 * over an earlier file of its kind. */
THIMBLE_API thimble_status thimble_pack(const char* name, const char* output,
                                        const thimble_pack_options* options,
                                        const thimble_failure** failure);

/* ---- Schemas ---- */

/* The table for a request's `grammar`, or a tool's. It suits any model. It will not grow. */
typedef struct thimble_grammar {
  const uint32_t* words;
  size_t count;
} thimble_grammar;

/* Compiles the text of a JSON Schema. What cannot be enforced is refused by name. */
THIMBLE_API thimble_status thimble_compile_schema(const char* schema, size_t size,
                                                  thimble_grammar* grammar,
                                                  const thimble_failure** failure);

/* Compiles a tool's `parameters`. Unless `strict`, they are held to what can be enforced, and only
 * a text that is not JSON is refused. */
THIMBLE_API thimble_status thimble_compile_arguments(const char* parameters, size_t size,
                                                     bool strict, thimble_grammar* grammar,
                                                     const thimble_failure** failure);

THIMBLE_API void thimble_grammar_free(thimble_grammar* grammar);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming, performance-enum-size) */

#endif
