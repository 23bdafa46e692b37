/* Puts files into an image's read-only FILES region. In assembly, `embed name, path` defines the
 * arrays `name` and `name_end`. */
#ifndef THIMBLE_FIRMWARE_EMBED_H
#define THIMBLE_FIRMWARE_EMBED_H

#ifdef __ASSEMBLER__
/* clang-format off */
  .macro embed name, path
  .section .files, "a"
  .balign 64
  .global \name, \name\()_end
\name:
  .incbin "\path"
\name\()_end:
  .endm
/* clang-format on */
#else
#include <stddef.h>
#include <stdint.h>

#define FILE_BYTES(name) ((size_t)((uintptr_t)name##_end - (uintptr_t)(name)))
#endif

#endif
