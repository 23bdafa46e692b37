/* What the host put in the image's read-only memory. */
#ifndef THIMBLE_FIRMWARE_FILES_H
#define THIMBLE_FIRMWARE_FILES_H

#include "firmware/embed.h"

extern const char model_file[], model_file_end[];
extern const char prefix_file[], prefix_file_end[]; /* of the system prompt */
extern const char system_text[], system_text_end[];

#endif
