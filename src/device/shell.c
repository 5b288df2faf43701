#include "device/shell.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "device/relay.h"
#include "formats/json_tree.h"

/* A script's output starts after this mark, since a login may print anything before it. */
#define OUTPUT_MARK '\001'

/* Text that adb, ssh or a script may print on failure, with advice for the user. The first match wins. */
static const struct {
    const char *symptom, *advice;
} remedies[] = {
    {"No space left", "Free some space on the device, or name a folder on another disk with --device-dir"},
    {"no devices", "Plug the device in and turn on USB debugging; `adb devices` must list it"},
    {"more than one device", "Choose one from `adb devices` with --device adb:SERIAL"},
    {"unauthorized", "Unlock the device, and accept its prompt to allow USB debugging"},
    {"still authorizing", "Unlock the device, and accept its prompt to allow USB debugging"},
    {"device offline", "Plug the device in again, or run `adb reconnect offline`"},
    {"insufficient permissions", "Install udev rules for it (Debian: android-sdk-platform-tools-common)"},
    {"error: device '", "`adb devices` lists the serials; one on the network needs `adb connect` first"},
    {"Permission denied (", "Check the user name, and install your key with ssh-copy-id"},
    {"Host key verification", "Connect once with plain ssh, to check the device's key"},
    {"Could not resolve", "Check the host's name"},
    {"Connection refused", "Check the address and the port, and that its server is running"},
    {"Exec format error", "The runner is for another processor: name one built for the device with --runner"},
    {"cannot load libQnn", "Install what it needs on the device, or name other libraries with --device-qnn"},
    {"GLIBC_", "The runner needs a newer C library: build it with the board's own toolchain, and give --runner"},
    {"Permission denied", "Name a folder where you may write and run programs with --device-dir"},
    {"Read-only file system", "Name a folder where you may write and run programs with --device-dir"},
};

typedef struct exchange {
    hx_shell *shell;
    const hx_script *script;
    bool output_has_begun, has_ended, is_streaming, is_cancelled;
    long exit_status;
    char step[128];
    uint64_t done, total;
    hx_error relayed;
    char complaints[1024]; /* the first lines of standard error that are not relay messages (relay.h) */
} exchange;

static bool add_words(hx_shell *shell, const char *const *words) {
    for (; *words; words++)
        if (!HX_PUSH(shell->arena, &shell->client, *words)) return false;
    return true;
}

#define ADD_WORDS(shell, ...) add_words(shell, (const char *const[]){__VA_ARGS__, NULL})

/* Splits "[USER@]HOST[:PORT]", where an IPv6 host is in brackets. The port is NULL if there is none. */
static hx_status split_port(hx_arena *arena, const char *address, const char **out_host, const char **out_port,
                            hx_error *error) {
    const char *bracket = strchr(address, ']'), *colon = strchr(bracket ? bracket : address, ':');
    const char *end = colon ? colon : address + strlen(address), *port = colon ? colon + 1 : NULL;
    if (end == address || end[-1] == '@' || (port && (!*port || port[strspn(port, "0123456789")])))
        return hx_fail(error, HX_BAD_ARGUMENT, "'%s' is not HOST or HOST:PORT; put an IPv6 address in brackets",
                       address);
    char *host = HX_NEW(arena, char, (size_t)(end - address) + 1);
    if (!host) return hx_fail_memory(error);
    *out_host = host;
    *out_port = port;
    for (; address < end; address++)
        if (*address != '[' && *address != ']') *host++ = *address;
    return HX_OK;
}

static hx_status open_adb(hx_shell *shell, const char *serial, const char *server, hx_error *error) {
    const char *host = NULL, *port = NULL;
    if (server) HX_TRY(split_port(shell->arena, server, &host, &port, error));
    bool added = ADD_WORDS(shell, "adb") && (!host || ADD_WORDS(shell, "-H", host)) &&
                 (!port || ADD_WORDS(shell, "-P", port)) && (!*serial || ADD_WORDS(shell, "-s", serial)) &&
                 ADD_WORDS(shell, "shell", "-T");
    return added ? HX_OK : hx_fail_memory(error);
}

/* All scripts share one connection, so a password is asked for once. */
static hx_status open_ssh(hx_shell *shell, const char *address, hx_error *error) {
    const char *host, *port;
    HX_TRY(split_port(shell->arena, address, &host, &port, error));
    HX_TRY(hx_scratch_create(shell->arena->host, "/tmp", &shell->socket_folder,
                             error)); /* a socket's path must be short */
    const char *socket = shell->socket =
        hx_arena_printf(shell->arena, "%s/socket", hx_scratch_path(shell->socket_folder));
    bool added = socket && ADD_WORDS(shell, "ssh", "-S", socket, "-T", "-oControlMaster=auto", "-oControlPersist=60") &&
                 ADD_WORDS(shell, "-oConnectTimeout=20", "-oServerAliveInterval=10", "-oServerAliveCountMax=3") &&
                 (!port || ADD_WORDS(shell, "-p", port)) && ADD_WORDS(shell, "--", host);
    return added ? HX_OK : hx_fail_memory(error);
}

hx_status hx_shell_open(hx_shell *shell, hx_arena *arena, const char *address, const char *adb_server,
                        hx_error *error) {
    *shell = (hx_shell){.arena = arena, .address = address};
    if (strcasecmp(address, "adb") == 0) return open_adb(shell, "", adb_server, error);
    if (strncasecmp(address, "adb:", 4) == 0) return open_adb(shell, address + 4, adb_server, error);
    if (strncasecmp(address, "ssh:", 4) != 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "--device takes adb[:SERIAL] or ssh:[USER@]HOST[:PORT], not '%s'",
                       address);
    if (adb_server) return hx_fail(error, HX_BAD_ARGUMENT, "--adb-server goes with --device adb");
    return open_ssh(shell, address + 4 + strspn(address + 4, "/"), error);
}

void hx_shell_close(hx_shell *shell) {
    bool stopped;
    if (shell->socket && access(shell->socket, F_OK) == 0)
        hx_process_run((const char *[]){"ssh", "-S", shell->socket, "-O", "exit", "device", NULL}, &(hx_process_io){0},
                       &stopped, NULL);
    hx_scratch_destroy(shell->socket_folder);
}

static void write_quoted(hx_buffer *script, const char *before, const char *word, const char *after) {
    hx_buffer_printf(script, "%s'", before);
    for (; *word; word++) hx_buffer_printf(script, *word == '\'' ? "'\\%c'" : "%c", *word);
    hx_buffer_printf(script, "'%s", after);
}

void hx_shell_quote(hx_buffer *script, const char *word) { write_quoted(script, " ", word, ""); }

hx_buffer hx_shell_begin(const hx_shell *shell, const char *folder) {
    hx_buffer script = {.host = shell->arena->host};
    write_quoted(&script, "folder=", folder, "; ");
    return script;
}

static void take_output(void *user, const char *data, size_t size) {
    exchange *e = user;
    if (!e->output_has_begun) {
        const char *mark = memchr(data, OUTPUT_MARK, size);
        if (!mark) return;
        size -= (size_t)(mark + 1 - data);
        data = mark + 1;
        e->output_has_begun = e->shell->has_answered = true;
    }
    if (e->script->output) hx_buffer_append(e->script->output, data, size);
    if (e->script->output_file) hx_output_write(e->script->output_file, data, size);
    if (!e->script->on_output || !size || e->is_cancelled) return;
    e->is_streaming = true;
    e->is_cancelled = !e->script->on_output(e->script->user, data, size);
}

static void take_report(exchange *e, const char *kind, int64_t first, int64_t second, const char *text) {
    if (strcmp(kind, "progress") == 0) {
        *stpncpy(e->step, text, sizeof e->step - 1) = '\0';
        e->done = (uint64_t)first;
        e->total = (uint64_t)second;
    } else if (strcmp(kind, "log") == 0) {
        hx_log(e->shell->arena->host, first == HX_LOG_WARNING ? HX_LOG_WARNING : HX_LOG_INFO, "%s", text);
    } else if (strcmp(kind, "error") == 0) {
        hx_error_set(&e->relayed, first > 0 && first < HX_INTERNAL ? (hx_status)first : HX_INTERNAL, "%s", text);
    } else if (strcmp(kind, "exit") == 0) {
        e->has_ended = true;
        e->exit_status = first;
    }
}

static void take_complaint(exchange *e, char *line) {
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ') *c = ' ';
    hx_log(e->shell->arena->host, HX_LOG_DEBUG, "%s: %s", e->shell->address, line);
    size_t used = strlen(e->complaints), room = sizeof e->complaints - used;
    if (room > sizeof "\n  ") *stpncpy(stpcpy(e->complaints + used, "\n  "), line, room - sizeof "\n  ") = '\0';
}

static void take_error_line(void *user, char *line) {
    exchange *e = user;
    char *kind = line + strlen(HX_RELAY_TAG);
    char *rest = strncmp(line, HX_RELAY_TAG, strlen(HX_RELAY_TAG)) == 0 ? strchr(kind, ' ') : NULL;
    if (!rest) {
        take_complaint(e, line);
        return;
    }
    *rest++ = '\0';
    int64_t first = strtoll(rest, &rest, 10), second = strtoll(rest, &rest, 10);
    hx_arena scratch = {.host = e->shell->arena->host};
    const hx_json *text;
    if (hx_json_parse(&scratch, rest, strlen(rest), &text, NULL) == HX_OK)
        take_report(e, kind, first, second, hx_json_text(text));
    hx_arena_free(&scratch);
}

static bool report_progress(void *user, uint64_t bytes_sent) {
    enum { MEGABYTE = 1000 * 1000 };
    exchange *e = user;
    if (bytes_sent) e->done = bytes_sent / MEGABYTE;
    if (bytes_sent && !e->total)
        for (size_t i = 0; i < e->script->input_count; i++) e->total += e->script->input[i].size / MEGABYTE;
    /* Until the device answers, ssh may be asking for a password on the terminal, so nothing is drawn. */
    const char *step = !e->shell->has_answered || e->is_streaming ? "" : *e->step ? e->step : e->script->step;
    return !e->is_cancelled && hx_progress(e->shell->arena->host, step, e->done, e->total, NULL) == HX_OK;
}

static hx_status explain_failure(const exchange *e, bool connection_held, hx_error *error) {
    const char *address = e->shell->address, *advice = NULL;
    if (e->relayed.code != HX_OK)
        hx_error_set(error, e->relayed.code, "on %s: %s", address, e->relayed.message);
    else if (!e->shell->has_answered)
        hx_error_set(error, HX_IO_ERROR, "cannot reach %s%s", address, e->complaints);
    else if (!connection_held)
        hx_error_set(error, HX_IO_ERROR, "the connection to %s was lost (%s)%s", address, e->script->step,
                     e->complaints);
    else
        hx_error_set(error, HX_IO_ERROR, "%s failed on %s, with status %ld%s", e->script->step, address, e->exit_status,
                     e->complaints);
    const char *evidence = e->relayed.code != HX_OK ? e->relayed.message : e->complaints;
    for (size_t i = 0; i < HX_COUNT(remedies) && !advice; i++)
        if (strstr(evidence, remedies[i].symptom)) advice = remedies[i].advice;
    if (!advice && !connection_held) advice = "Check the cable or the network, and try again";
    if (advice) hx_error_append(error, "\n%s", advice);
    return e->relayed.code != HX_OK ? e->relayed.code : HX_IO_ERROR;
}

/* Wraps a script so that it reports its own exit status, because the status of adb or ssh cannot tell a failed script
 * from a lost connection. The umask keeps the files that it creates private, since they hold weights or data. */
static void wrap_script(const hx_buffer *text, hx_buffer *command) {
    hx_buffer wrapped = {.host = command->host};
    hx_buffer_printf(&wrapped,
                     "printf '\\%03o'; (umask 077; %s); printf '\\n" HX_RELAY_TAG "exit %%d 0 \"\"\\n' $? >&2",
                     OUTPUT_MARK, hx_buffer_text(text));
    hx_buffer_printf(command, "sh -c");
    hx_shell_quote(command, hx_buffer_text(&wrapped));
    command->failed |= text->failed || wrapped.failed;
    hx_buffer_free(&wrapped);
}

hx_status hx_shell_run(hx_shell *shell, hx_buffer *text, const hx_script *script, hx_error *error) {
    hx_buffer command = {.host = shell->arena->host};
    wrap_script(text, &command);
    const char **arguments = HX_NEW(shell->arena, const char *, shell->client.count + 2);
    command.failed |= !arguments;
    for (size_t i = 0; arguments && i <= shell->client.count; i++)
        arguments[i] = i < shell->client.count ? shell->client.items[i] : command.data;
    hx_log(shell->arena->host, HX_LOG_INFO, "%s", script->step);
    hx_log(shell->arena->host, HX_LOG_DEBUG, "%s$ %s", shell->address, hx_buffer_text(text));
    hx_buffer_free(text);

    exchange e = {shell, script};
    hx_process_io io = {script->input, script->input_count, &e, take_output, take_error_line, report_progress};
    bool client_succeeded = false;
    hx_status status =
        command.failed ? hx_fail_memory(error) : hx_process_run(arguments, &io, &client_succeeded, error);
    hx_buffer_free(&command);
    HX_TRY(status);
    bool connection_held = client_succeeded && e.has_ended;
    if (!connection_held || e.exit_status != 0) return explain_failure(&e, connection_held, error);
    return script->output && script->output->failed ? hx_fail_memory(error) : HX_OK;
}
