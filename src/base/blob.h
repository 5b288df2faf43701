/* Reference-counted bulk data: weights, mapped files, NPU contexts. A blob must not change once it is shared. */
#ifndef HX_BASE_BLOB_H
#define HX_BASE_BLOB_H

#include <stdatomic.h>

#include "base/host.h"

typedef struct hx_blob {
    void *data;
    size_t size;

    const hx_host *host; /* must outlive the blob */
    atomic_size_t references;
    void *mapping;
    size_t mapping_size;
} hx_blob;

/* Uninitialised and aligned to HX_ALIGNMENT. These four give NULL when out of memory. */
hx_blob *hx_blob_create(const hx_host *host, size_t size);
/* Like hx_blob_create, but backed by a temporary file so that it can be paged out. Falls back to the heap. */
hx_blob *hx_blob_create_pageable(const hx_host *host, size_t size);
/* Read-only zeros, which take no memory. */
hx_blob *hx_blob_create_zeros(const hx_host *host, size_t size);
/* Refers to memory that outlives the blob. */
hx_blob *hx_blob_borrow(const hx_host *host, const void *data, size_t size);

/* Maps a regular file, read-only. Errors name the path. */
hx_status hx_blob_map_file(const hx_host *host, const char *path, hx_blob **out_blob, hx_error *error);
hx_status hx_blob_map_range(const hx_host *host, int descriptor, uint64_t offset, uint64_t size, hx_blob **out_blob,
                            hx_error *error);
/* Drops a range of a mapped file from resident memory; reading it pages it back in. Does nothing for unmapped blobs. */
void hx_blob_page_out(const hx_blob *blob, const void *data, size_t size);

hx_blob *hx_blob_retain(hx_blob *blob); /* both accept NULL */
void hx_blob_release(hx_blob *blob);

#endif
