/* A POSIX shell on a device, reached through the user's own adb or ssh. Everything that hexcast does on a device is a
 * script run here, with files passing through its standard input and output. */
#ifndef HX_DEVICE_SHELL_H
#define HX_DEVICE_SHELL_H

#include "base/arena.h"
#include "base/buffer.h"
#include "base/file.h"
#include "device/process.h"
#include "hexcast/files.h"

typedef struct hx_shell {
    hx_arena *arena;
    const char *address;
    HX_LIST(const char *) client; /* the adb or ssh command line, to which a script is appended */
    hx_scratch *socket_folder;    /* of ssh's shared connection; NULL for adb */
    const char *socket;
    bool has_answered;
} hx_shell;

/* `address` is "adb[:SERIAL]" or "ssh:[USER@]HOST[:PORT]"; `adb_server` is "HOST[:PORT]" or NULL. Nothing connects
 * until a script is run. Close the shell whatever the result. */
hx_status hx_shell_open(hx_shell *shell, hx_arena *arena, const char *address, const char *adb_server, hx_error *error);
void hx_shell_close(hx_shell *shell);

/* Appends a space and then `word`, quoted so that the shell interprets none of its characters. */
void hx_shell_quote(hx_buffer *script, const char *word);
/* Starts the text of a script, with a command that sets $folder. */
hx_buffer hx_shell_begin(const hx_shell *shell, const char *folder);

typedef struct hx_script {
    const char *step; /* shown as progress, and named if it fails; as in "Pushing the program" */
    const hx_piece *input;
    size_t input_count;
    hx_buffer *output;           /* standard output goes to this buffer, if it is not NULL */
    hx_output_file *output_file; /* or to this file, which the caller then commits */
    /* Or to this function, as it comes. Progress is no longer shown once it has. Returning false cancels the script. */
    bool (*on_output)(void *user, const char *data, size_t size);
    void *user;
} hx_script;

/* Runs and frees `text`. Succeeds if it exits with 0. The logs and progress that hexcast-run relays go to the hx_host,
 * and an error that it relays becomes this function's error. */
hx_status hx_shell_run(hx_shell *shell, hx_buffer *text, const hx_script *script, hx_error *error);

#endif
