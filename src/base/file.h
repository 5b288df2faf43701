/* Output files that appear whole or not at all: written under a temporary name, then renamed. */
#ifndef HX_BASE_FILE_H
#define HX_BASE_FILE_H

#include "base/temporary.h"

typedef struct hx_output_options {
    hx_strings private_as; /* whoever cannot read all of these files cannot read the output; may hold NULLs */
    bool keeps_old;        /* rename an existing file to PATH.1, or the next free number, instead of replacing it */
} hx_output_options;

typedef struct hx_output_file {
    int descriptor;
    int failure; /* the first errno of any write, reported by the commit */
    uint64_t size;
    bool keeps_old;
    unsigned kept_as; /* after the commit: the number that an old file was given, or 0 */
    char path[HX_MAX_PATH], temporary_path[HX_MAX_PATH];
} hx_output_file;

/* After success, end with exactly one commit or discard. A device or pipe is written directly. */
hx_status hx_output_open(hx_output_file *file, const char *path, hx_error *error);
hx_status hx_output_open_with(hx_output_file *file, const char *path, hx_output_options options, hx_error *error);
void hx_output_write(hx_output_file *file, const void *data, size_t size);
/* Replaces bytes that are already written, or extends the file. */
void hx_output_write_at(hx_output_file *file, uint64_t offset, const void *data, size_t size);
/* On failure, any existing file at the path is unchanged. */
hx_status hx_output_commit(hx_output_file *file, hx_error *error);
/* After a commit with `keeps_old`: logs a warning with the old file's new name, if there was an old file. */
void hx_log_kept_file(const hx_host *host, const hx_output_file *file);
void hx_output_discard(hx_output_file *file);

hx_status hx_write_file(const char *path, const void *data, size_t size, hx_error *error);

/* Checks before long work that hx_output_open would succeed, and creates nothing. It also removes the temporary files
 * that killed processes left in that folder. */
hx_status hx_check_writable(const char *path, hx_error *error);
/* The folder part of a path, or "." if the path has no slash. */
void hx_folder_of(const char *path, char out_folder[HX_MAX_PATH]);
/* False if either is NULL or does not exist. */
bool hx_is_same_file(const char *path, const char *other_path);

#endif
