/* Runs a child process to completion, feeding its standard input and reading its output and errors as they come. */
#ifndef HX_DEVICE_PROCESS_H
#define HX_DEVICE_PROCESS_H

#include "base/host.h"

typedef struct hx_piece {
    const void *data;
    size_t size;
} hx_piece;

typedef struct hx_process_io {
    const hx_piece *input; /* sent one after another */
    size_t input_count;
    void *user;
    void (*on_output)(void *user, const char *data, size_t size);
    void (*on_error_line)(void *user, char *line);
    /* Called at least ten times a second. Returning false ends the program, as HX_CANCELLED. */
    bool (*keep_going)(void *user, uint64_t bytes_sent);
} hx_process_io;

/* `arguments` ends with NULL, and arguments[0] is looked up on PATH. Any callback may be NULL. */
hx_status hx_process_run(const char *const *arguments, const hx_process_io *io, bool *out_succeeded, hx_error *error);

#endif
