/* Standard error and signals: warnings, a progress line on a terminal, and Ctrl-C. */
#ifndef HX_TOOLS_CLI_CONSOLE_H
#define HX_TOOLS_CLI_CONSOLE_H

#include <stdio.h>

#include "base/buffer.h"

typedef struct cli_console {
    bool verbose, is_terminal, line_is_drawn;
    bool relays; /* messages go to the hexcast that started this process: see device/relay.h */
    double start_ms, drawn_ms;
    uint64_t step_hash;
} cli_console;

/* Returns an hx_host that logs to this console, and installs signal handlers. The first Ctrl-C cancels the work at its
 * next progress report, so that it can clean up. A second Ctrl-C ends the process at once. */
hx_host cli_console_open(cli_console *console);
/* Where results are printed, in place of stdout. */
FILE *cli_results(void);
/* Appends a name that came from a file or a folder, with ? for each byte that could act on a terminal. */
void cli_append_printable(hx_buffer *out, const char *name);
bool cli_console_is_interrupted(void);
void cli_console_error(cli_console *console, hx_status status, const char *message);
/* Removes the progress line. */
void cli_console_clear(cli_console *console);

#endif
