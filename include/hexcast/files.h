/* Writing files as hexcast's own commands do, for tools and bindings. Part of the compiler library.
 *
 * A file appears whole or not at all. It is no more readable than the file that it replaces, nor than any file in
 * `private_as`, which names those that its contents came from. In each list of paths, an entry may be NULL or missing.
 */
#ifndef HEXCAST_FILES_H
#define HEXCAST_FILES_H

#include "hexcast/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Checks an output path before the work that will write it. `others` lists the work's input files and its other
 * outputs, each as PATH, NAME=PATH or LIBRARY:PROVIDER. It fails with HX_BAD_ARGUMENT if `path` is the same file as one
 * of them, or is a data file inside one that is a folder. It also fails if `path` cannot be written. It removes any
 * temporary files that a killed run left beside `path`. `host` may be NULL. */
HX_API hx_status hx_check_output(const hx_host *host, const char *path, hx_strings others, hx_error *error);

HX_API hx_status hx_save_bytes(const char *path, const void *data, size_t bytes, hx_strings private_as,
                               hx_error *error);

/* Writes the session's state and trainable parameters as a .safetensors file, with a checksum in its metadata. */
HX_API hx_status hx_session_save_variables(const hx_session *session, const char *path, hx_strings private_as,
                                           hx_error *error);
/* Copies the program at `program_path` to `path`, with its trainable parameters replaced by the session's current
 * values. The session must have been created from that program. */
HX_API hx_status hx_session_save_program(const hx_session *session, const char *program_path, const char *path,
                                         hx_strings private_as, hx_error *error);
/* Fails if a tensor file is malformed, or if it has such a checksum and does not match it. `host` may be NULL. */
HX_API hx_status hx_check_tensor_file(const hx_host *host, const char *path, hx_error *error);

/* A temporary folder that only its owner can read. If the process is killed, the folder is removed when the next
 * hx_scratch is created in the same parent folder. */
typedef struct hx_scratch hx_scratch;

/* `host` may be NULL, and must otherwise outlive the folder. `parent` may be NULL for TMPDIR, or else /tmp. */
HX_API hx_status hx_scratch_create(const hx_host *host, const char *parent, hx_scratch **out_scratch, hx_error *error);
HX_API const char *hx_scratch_path(const hx_scratch *scratch);
/* Removes the folder with all that it holds. */
HX_API void hx_scratch_destroy(hx_scratch *scratch);

#ifdef __cplusplus
}
#endif
#endif
