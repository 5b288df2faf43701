#include "device/process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STREAM_COUNT = 3, TICK_MS = 100, CHUNK_BYTES = 1 << 16 };

typedef struct process {
    const hx_process_io *io;
    pid_t pid;
    struct pollfd streams[STREAM_COUNT]; /* our ends of its descriptors 0, 1 and 2; -1 once closed */
    size_t piece, piece_offset;
    uint64_t bytes_sent;
    char line[8 * sizeof(hx_error)];
    size_t line_length;
} process;

static void close_stream(process *p, int stream) {
    if (p->streams[stream].fd >= 0) close(p->streams[stream].fd);
    p->streams[stream].fd = -1;
}

/* Starts the program, and returns 0 or an errno. Its streams are sockets and not pipes, so that writing to a program
 * that has exited raises no SIGPIPE. */
static int start(process *p, const char *const *arguments) {
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure) return failure;
    int theirs[STREAM_COUNT] = {-1, -1, -1};
    for (int stream = 0; stream < STREAM_COUNT && !failure; stream++) {
        int ends[2] = {-1, -1};
        bool paired = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
        failure = paired ? posix_spawn_file_actions_adddup2(&actions, ends[1], stream) : errno;
        p->streams[stream] = (struct pollfd){ends[0], stream == STDIN_FILENO ? POLLOUT : POLLIN};
        theirs[stream] = ends[1];
    }
    if (!failure) failure = posix_spawnp(&p->pid, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (theirs[stream] >= 0) close(theirs[stream]);
    return failure;
}

static void feed(process *p) {
    if (p->piece == p->io->input_count) {
        close_stream(p, STDIN_FILENO);
        return;
    }
    const hx_piece *piece = &p->io->input[p->piece];
    if (p->piece_offset == piece->size) {
        p->piece++;
        p->piece_offset = 0;
        return;
    }
    ssize_t sent = send(p->streams[STDIN_FILENO].fd, (const char *)piece->data + p->piece_offset,
                        piece->size - p->piece_offset, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR) close_stream(p, STDIN_FILENO);
    if (sent < 0) return;
    p->piece_offset += (size_t)sent;
    p->bytes_sent += (size_t)sent;
}

static void end_line(process *p) {
    p->line[p->line_length] = '\0';
    if (p->line_length && p->io->on_error_line) p->io->on_error_line(p->io->user, p->line);
    p->line_length = 0;
}

static void split_lines(process *p, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '\n' || text[i] == '\r')
            end_line(p);
        else if (p->line_length + 1 < sizeof p->line)
            p->line[p->line_length++] = text[i];
    }
}

static void drain(process *p, int stream) {
    char chunk[CHUNK_BYTES];
    ssize_t size = recv(p->streams[stream].fd, chunk, sizeof chunk, MSG_DONTWAIT);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) close_stream(p, stream);
    if (size <= 0) return;
    if (stream == STDERR_FILENO) split_lines(p, chunk, (size_t)size);
    if (stream == STDOUT_FILENO && p->io->on_output) p->io->on_output(p->io->user, chunk, (size_t)size);
}

/* Whether the program has exited. It is not reaped, so waitpid can still get its status. */
static bool has_ended(const process *p) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)p->pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

/* Feeds and drains the streams until the program exits. Returns false if cancelled. It does not wait for the streams to
 * close, because a server that the program started, such as adb's, may hold them open. */
static bool serve(process *p) {
    while (p->streams[STDOUT_FILENO].fd >= 0 || p->streams[STDERR_FILENO].fd >= 0) {
        if (p->io->keep_going && !p->io->keep_going(p->io->user, p->bytes_sent)) return false;
        bool ended = has_ended(p);
        int ready = poll(p->streams, STREAM_COUNT, ended ? 0 : TICK_MS);
        if (ready == 0 && ended) break;
        if (ready <= 0) continue;
        if (p->streams[STDIN_FILENO].revents) feed(p);
        for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
            if (p->streams[stream].revents) drain(p, stream);
    }
    end_line(p);
    return true;
}

hx_status hx_process_run(const char *const *arguments, const hx_process_io *io, bool *out_succeeded, hx_error *error) {
    process p = {io, .streams = {{.fd = -1}, {.fd = -1}, {.fd = -1}}};
    int failure = start(&p, arguments), cause = -1;
    bool cancelled = !failure && !serve(&p);
    if (cancelled) kill(p.pid, SIGTERM);
    for (int stream = 0; stream < STREAM_COUNT; stream++) close_stream(&p, stream);
    if (failure)
        return hx_fail(error, HX_IO_ERROR, "cannot start %s: %s%s", arguments[0], strerror(failure),
                       failure == ENOENT ? ". Install it, and put it on PATH" : "");
    while (waitpid(p.pid, &cause, 0) < 0 && errno == EINTR) continue;
    *out_succeeded = cause == 0;
    return cancelled ? hx_fail(error, HX_CANCELLED, "cancelled") : HX_OK;
}
