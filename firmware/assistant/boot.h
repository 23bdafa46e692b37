/* From reset to a session that is ready for questions. */
#ifndef THIMBLE_FIRMWARE_BOOT_H
#define THIMBLE_FIRMWARE_BOOT_H

#include "thimble.h"

typedef struct {
  thimble_model model;
  thimble_pool* pool;
  thimble_session* session;
  thimble_message system;
  thimble_request request; /* the model's defaults, but greedy */
  thimble_error error;     /* of the last call */
} Assistant;

/* Verifies the model, tests the arithmetic and pins any system prompt, and prints how each went.
 * False if the image must not answer. */
bool boot(Assistant* assistant);

/* Prints the last call's error after `what`. Always false. */
bool complain(const Assistant* assistant, const char* what);

#endif
