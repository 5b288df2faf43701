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
    HX_LIST(const char *) client; /* the command that runs a script, less the script */
    hx_scratch *socket_folder;    /* of ssh's shared connection; NULL for adb */
    const char *socket;
    bool has_answered;
} hx_shell;

/* `address` is "adb[:SERIAL]" or "ssh:[USER@]HOST[:PORT]"; `adb_server` is "HOST[:PORT]" or NULL. Nothing connects
 * until a script is run. Close the shell whatever the result. */
hx_status hx_shell_open(hx_shell *shell, hx_arena *arena, const char *address, const char *adb_server, hx_error *error);
void hx_shell_close(hx_shell *shell);

/* Adds a space and then the word, quoted so that it is nothing but text. */
void hx_shell_quote(hx_buffer *script, const char *word);
/* Adds a command that sets a variable. */
void hx_shell_assign(hx_buffer *script, const char *variable, const char *value);

typedef struct hx_script {
    const char *step; /* shown as progress, and named if it fails; as in "Pushing the program" */
    const hx_piece *input;
    size_t input_count;
    hx_buffer *output;           /* either of these may take its standard output */
    hx_output_file *output_file; /* left for the caller to commit */
} hx_script;

/* Succeeds if the script exits with 0. What hexcast-run relays reaches the host, and its error becomes the result. */
hx_status hx_shell_run(hx_shell *shell, const hx_buffer *text, const hx_script *script, hx_error *error);

#endif
