/* The manual's index: its checks, and the search of it. */
#ifndef THIMBLE_FIRMWARE_MANUAL_H
#define THIMBLE_FIRMWARE_MANUAL_H

#include "firmware/embed.h"
#include "thimble_search.h"

/* What the host put in the image's read-only memory. */
extern const char index_file[], index_file_end[];
extern const char no_answer_text[], no_answer_text_end[];

/* Verifies the index and tests the arithmetic, and prints how each went. False if the image must
 * not answer. */
bool open_manual(void);

/* Flash rots, so this verifies the index over and over, a MiB a call. False, with the cause
 * printed, once it is damaged. */
bool verify_manual_again(void);

/* False if there is nothing to show, because of an error or Ctrl-C. It has then printed which. */
bool search_manual(const char* question, size_t size, thimble_answer* found);

#endif
