#include "tools/cli/console.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"
#include "device/relay.h"
#include "formats/json.h"
#include "formats/utf8.h"

enum { QUIET_START_MS = 200, REDRAW_MS = 100, DEFAULT_COLUMNS = 80 };

/* A signal handler can reach nothing but a global. */
static volatile sig_atomic_t interrupted;
static FILE *reserved_output;

static void note_interrupt(int signal_number) {
    (void)signal_number;
    interrupted = 1;
}

static void do_nothing(int signal_number) { (void)signal_number; }

/* A signal that the parent chose to ignore, as nohup does, stays ignored. */
static void handle(int signal_number, void (*handler)(int), int flags) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags | SA_RESTART}, previous;
    if (sigaction(signal_number, NULL, &previous) == 0 && previous.sa_handler != SIG_IGN)
        sigaction(signal_number, &action, NULL);
}

bool cli_console_is_interrupted(void) { return interrupted; }

void cli_console_clear(cli_console *console) {
    if (console->line_is_drawn) fputs("\r\033[K", stderr);
    console->line_is_drawn = false;
}

static void relay(const char *kind, uint64_t first, uint64_t second, const char *text) {
    hx_buffer line = {0};
    hx_buffer_printf(&line, HX_RELAY_TAG "%s %" PRIu64 " %" PRIu64 " ", kind, first, second);
    hx_json_write_string(&line, text);
    if (fprintf(stderr, "\n%s\n", hx_buffer_text(&line)) < 0) interrupted = 1;
    hx_buffer_free(&line);
}

void cli_console_error(cli_console *console, hx_status status, const char *message) {
    if (console->relays)
        relay("error", status, 0, message);
    else
        fprintf(stderr, "error: %s\n", message);
}

static void show_log(void *user, hx_log_level level, const char *message) {
    cli_console *console = user;
    if (level != HX_LOG_WARNING && !console->verbose) return;
    cli_console_clear(console);
    if (console->relays)
        relay("log", level, 0, message);
    else
        fprintf(stderr, "%s%s\n", level == HX_LOG_WARNING ? "warning: " : "", message);
}

static void draw_line(const char *step, uint64_t done, uint64_t total, double seconds) {
    char count[48] = "", line[256];
    if (total > 1) snprintf(count, sizeof count, " %" PRIu64 "/%" PRIu64, done, total);
    snprintf(line, sizeof line, "[%.0f s] %c%s%s", seconds, toupper((unsigned char)*step), step + 1, count);
    struct winsize size;
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : DEFAULT_COLUMNS;
    fprintf(stderr, "\r%.*s\033[K", columns - 1, line);
}

static bool show_progress(void *user, const char *step, uint64_t done, uint64_t total) {
    cli_console *console = user;
    if (!*step || !(console->is_terminal || console->relays)) return !interrupted;
    /* A step with no total may not report again for a long time, so it is drawn at once. */
    double now = hx_now_ms();
    uint64_t step_hash = hx_hash_text(step);
    bool is_due = now - console->start_ms > QUIET_START_MS && now - console->drawn_ms > REDRAW_MS;
    if (is_due || (step_hash != console->step_hash && (total <= 1 || console->line_is_drawn))) {
        if (console->relays)
            relay("progress", done, total, step);
        else
            draw_line(step, done, total, (now - console->start_ms) / 1000);
        console->line_is_drawn = !console->relays;
        console->drawn_ms = now;
    }
    console->step_hash = step_hash;
    return !interrupted;
}

/* On a device QNN is in this process, and may print on standard output, where the host reads results or tokens. So
 * those get a descriptor of their own, and anything else goes to standard error. */
static void reserve_standard_output(void) {
    int descriptor = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (descriptor >= 0 && (reserved_output = fdopen(descriptor, "w"))) dup2(STDERR_FILENO, STDOUT_FILENO);
}

FILE *cli_results(void) { return reserved_output ? reserved_output : stdout; }

hx_host cli_console_open(cli_console *console) {
    const char *terminal = getenv("TERM");
    bool is_dumb = terminal && strcmp(terminal, "dumb") == 0;
    *console = (cli_console){.is_terminal = isatty(STDERR_FILENO) && !is_dumb,
                             .relays = getenv(HX_RELAY_VARIABLE) != NULL,
                             .start_ms = hx_now_ms()};
    if (console->relays) reserve_standard_output();
    handle(SIGINT, note_interrupt, SA_RESETHAND);
    handle(SIGTERM, note_interrupt, SA_RESETHAND);
    handle(SIGHUP, note_interrupt, 0);
    /* Survive SIGPIPE and SIGXFSZ, so that the write fails with an error instead. A handler is used and not SIG_IGN,
     * because child processes would inherit SIG_IGN. */
    handle(SIGPIPE, do_nothing, 0);
    handle(SIGXFSZ, do_nothing, 0);
    return (hx_host){.size = sizeof(hx_host), .user = console, .log = show_log, .progress = show_progress};
}

void cli_append_printable(hx_buffer *out, const char *name) {
    while (*name) {
        size_t length = hx_is_control(name) ? 0 : hx_utf8_length(name);
        hx_buffer_printf(out, "%.*s", length ? (int)length : 1, length ? name : "?");
        name += length ? length : 1;
    }
}
