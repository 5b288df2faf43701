/* Output files that appear whole or not at all: written under a temporary name, then renamed. */
#ifndef HX_BASE_FILE_H
#define HX_BASE_FILE_H

#include "base/error.h"

#define HX_MAX_PATH 4096

typedef struct hx_output_file {
    int descriptor;
    int failure; /* the first errno of any write, reported by the commit */
    uint64_t size;
    char path[HX_MAX_PATH], temporary_path[HX_MAX_PATH];
} hx_output_file;

/* After success, end with exactly one commit or discard. A device or pipe is written directly. */
hx_status hx_output_open(hx_output_file *file, const char *path, hx_error *error);
void hx_output_write(hx_output_file *file, const void *data, size_t size);
/* Replaces bytes that are already written, or extends the file. */
void hx_output_write_at(hx_output_file *file, uint64_t offset, const void *data, size_t size);
/* On failure, whatever was at the path is as it was. */
hx_status hx_output_commit(hx_output_file *file, hx_error *error);
void hx_output_discard(hx_output_file *file);

hx_status hx_write_file(const char *path, const void *data, size_t size, hx_error *error);

/* Fails as hx_output_open would, and leaves nothing behind: for finding out before long work. */
hx_status hx_check_writable(const char *path, hx_error *error);
/* False if either is NULL or does not exist. */
bool hx_is_same_file(const char *path, const char *other_path);

#endif
