/* What a hosted program needs around the core: mapped files, an arena, threads, file storage and
 * accelerators. It is optional, and unlike the core it uses the heap, though only when something is
 * created. Each call that releases something takes NULL too. A THIMBLE_SYSTEM error has errno in
 * `needed`.
 */
#ifndef THIMBLE_POSIX_H
#define THIMBLE_POSIX_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include "thimble.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct thimble_mapping {
  void* data;
  size_t size;
} thimble_mapping;

/* Read-only, and watched: if the file is written to or cut short, a pool notices at its next step
 * and verifies it again before it goes on. For that it keeps a descriptor, a copy of a model's
 * metadata, and a SIGBUS handler, which passes on the signals that are not for a mapped file. */
THIMBLE_API thimble_status thimble_map_file(const char* path, thimble_mapping* mapping,
                                            thimble_error* error);

#define THIMBLE_TO_END UINT64_MAX

/* The same for `size` bytes of an open file from `offset` on, such as an Android asset. The
 * descriptor stays the caller's, and may be closed at once. A model has to lie at a multiple of 8,
 * so from any other offset the bytes are read into memory, where no change reaches them. */
THIMBLE_API thimble_status thimble_map_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                                  thimble_mapping* mapping, thimble_error* error);

/* Pages cost RAM once they are used, and are huge ones where Linux grants them. With `lock` all are
 * touched and locked now, so that a lack of memory shows at start and nothing is swapped out. */
THIMBLE_API thimble_status thimble_map_arena(uint64_t size, bool lock, thimble_mapping* mapping,
                                             thimble_error* error);

THIMBLE_API void thimble_unmap(thimble_mapping* mapping);

typedef struct thimble_threads thimble_threads;

/* Starts `count` - 1 threads, as the caller is one too. They sleep when there is no work. */
THIMBLE_API thimble_status thimble_threads_create(uint32_t count, thimble_threads** threads,
                                                  thimble_error* error);

/* Sets `threads`, `run_tasks` and its user. Pools that share threads take one call at a time. */
THIMBLE_API void thimble_threads_use(thimble_threads* threads, thimble_options* options);

THIMBLE_API void thimble_threads_destroy(thimble_threads* threads);

/* The file need not exist, and is watched as by thimble_map_file. A save writes PATH.partial, syncs
 * it and renames it over PATH. It fails with EEXIST if PATH is not a prefix file, or is a newer
 * one. A file with any block that is not pinned can be read only by its owner. */
THIMBLE_API thimble_status thimble_file_storage_open(const char* path, thimble_storage* storage,
                                                     thimble_error* error);

/* Detach it from any pool that is still to be used. */
THIMBLE_API void thimble_file_storage_close(thimble_storage* storage);

/* Opens "metal" or "xdna", or fails with THIMBLE_NO_DEVICE. `image_folder` holds XDNA's array
 * images; NULL is the installed folder. A device serves one pool: open it again for another. */
THIMBLE_API thimble_status thimble_device_open(const char* name, const char* image_folder,
                                               thimble_device** device, thimble_error* error);

/* What the system calls the hardware and its driver; valid until the device is closed. */
THIMBLE_API const char* thimble_device_description(const thimble_device* device);

/* Has `options->device` make the memory for a pool of this model and these options, which
 * thimble_pool_create then takes. The device owns it. A later call, even one that fails, frees it
 * and so ends that pool. The model's file must stay valid until then. */
THIMBLE_API thimble_status thimble_device_reserve(const thimble_model* model,
                                                  const thimble_options* options,
                                                  thimble_memory* memory, thimble_error* error);

/* Frees its memory, and so ends its pool and that pool's sessions. */
THIMBLE_API void thimble_device_close(thimble_device* device);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
