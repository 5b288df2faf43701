#include "qnn/process.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "qnn/search.h"

enum { START_LIMIT_S = 120, PROGRESS_INTERVAL_MS = 200 };
/* A worker that gets less processor time than this between two polls is idle, not just slowed by a busy machine. */
#define LEAST_PROGRESS_S 1e-4

static void read_figure(const char *line, const char *key, uint64_t *figure) {
    line += strspn(line, " ");
    if (strncmp(line, key, strlen(key)) == 0) *figure = strtoull(line + strlen(key), NULL, 10);
}

static void end_line(hx_worker *worker) {
    hx_worker_output *output = &worker->output;
    char *line = output->line;
    line[output->line_length] = '\0';
    output->line_length = 0;
    if (!*line) return;
    hx_log(worker->host, HX_LOG_DEBUG, "QNN: %s", line);
    read_figure(line, "read_total_bytes=", &output->traffic.read);
    read_figure(line, "write_total_bytes=", &output->traffic.written);
    read_figure(line, "spill_bytes=", &output->traffic.spilled);
    read_figure(line, "fill_bytes=", &output->traffic.filled);

    bool complains = strcasestr(line, "error") || strcasestr(line, "assert") || strcasestr(line, "exception");
    size_t used = strlen(output->complaints);
    if (complains && used + strlen(line) + sizeof "; " <= sizeof output->complaints &&
        !strstr(output->complaints, line))
        stpcpy(stpcpy(output->complaints + used, used ? "; " : ""), line);
}

/* Reads the worker's pending output, up to one pipe's capacity, so that endless printing cannot stall the caller. */
static void drain_output(hx_worker *worker) {
    hx_worker_output *output = &worker->output;
    char chunk[4096];
    for (int round = 0; round < 16; round++) {
        ssize_t count = read(worker->output_pipe, chunk, sizeof chunk);
        if (count <= 0) return;
        for (ssize_t i = 0; i < count; i++) {
            unsigned char byte = (unsigned char)chunk[i];
            if (byte == '\n' || byte == '\r')
                end_line(worker);
            else if (output->line_length + 1 < sizeof output->line)
                output->line[output->line_length++] = byte >= ' ' && byte <= '~' ? chunk[i] : ' ';
        }
    }
}

static double processor_seconds(pid_t pid) {
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) return 0;
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

static bool has_stalled(const hx_worker *worker) {
    return worker->idle_polls * PROGRESS_INTERVAL_MS > 1000 * fmin(fmax(worker->limit_s / 10, 2), 30);
}

static bool is_late(hx_worker *worker, bool has_waited) {
    if (!worker->limits_processor_time) return hx_now_ms() > worker->deadline_ms;
    double used = processor_seconds(worker->pid);
    if (has_waited) {
        worker->idle_polls = used - worker->processor_seen_s < LEAST_PROGRESS_S ? worker->idle_polls + 1 : 0;
        worker->processor_seen_s = used;
    }
    /* The wall-clock deadline catches a worker that keeps waking briefly, and so never looks idle. */
    return used - worker->processor_start_s > worker->limit_s || has_stalled(worker) ||
           hx_now_ms() > worker->deadline_ms;
}

/* Returns when the socket is ready or the worker's state has changed. */
static void wait_for_socket(hx_worker *worker, short events) {
    struct pollfd watched[] = {{worker->socket, events, 0}, {worker->output_pipe, POLLIN, 0}};
    while (worker->state == HX_WORKER_FINE) {
        int ready = poll(watched, HX_COUNT(watched), PROGRESS_INTERVAL_MS);
        if (ready < 0 && errno != EINTR) worker->state = HX_WORKER_GONE;
        if (watched[1].revents & POLLIN) drain_output(worker);
        if (watched[1].revents & POLLHUP) watched[1].fd = -1;
        if (watched[0].revents) return;
        if (is_late(worker, ready == 0))
            worker->state = HX_WORKER_LATE;
        else if (worker->step && hx_progress(worker->host, worker->step, 0, 0, NULL) != HX_OK)
            worker->state = HX_WORKER_CANCELLED;
    }
}

/* Sends `from`, or if that is NULL receives into `to`. */
static void transfer(hx_worker *worker, const char *from, char *to, size_t bytes) {
    for (size_t done = 0; done < bytes && worker->state == HX_WORKER_FINE;) {
        ssize_t count = from ? send(worker->socket, from + done, bytes - done, MSG_DONTWAIT | MSG_NOSIGNAL)
                             : recv(worker->socket, to + done, bytes - done, MSG_DONTWAIT);
        if (count > 0)
            done += (size_t)count;
        else if (count < 0 && (errno == EAGAIN || errno == EINTR))
            wait_for_socket(worker, from ? POLLOUT : POLLIN);
        else
            worker->state = HX_WORKER_GONE;
    }
}

void hx_worker_flush(hx_worker *worker) {
    transfer(worker, worker->staging, NULL, worker->staged);
    worker->staged = 0;
}

static void stage(hx_worker *worker, const void *data, size_t bytes) {
    if (bytes > sizeof worker->staging - worker->staged) hx_worker_flush(worker);
    if (bytes > sizeof worker->staging) {
        transfer(worker, data, NULL, bytes);
    } else if (bytes > 0) {
        memcpy(worker->staging + worker->staged, data, bytes);
        worker->staged += bytes;
    }
}

/* Kills the worker and returns its wait status. If it was already dying, the status shows the original cause. */
static int end_process(hx_worker *worker) {
    int cause = 0;
    kill(worker->pid, SIGKILL);
    while (waitpid(worker->pid, &cause, 0) < 0 && errno == EINTR) {
    }
    drain_output(worker);
    end_line(worker);
    close(worker->socket);
    close(worker->output_pipe);
    worker->pid = 0;
    return cause;
}

void hx_worker_stop(hx_worker *worker) {
    if (worker->pid) end_process(worker);
}

static void append_complaints(const hx_worker *worker, hx_error *error) {
    if (worker->output.complaints[0]) hx_error_append(error, ". It printed: %s", worker->output.complaints);
}

static bool is_fault(int number) {
    return number == SIGSEGV || number == SIGABRT || number == SIGBUS || number == SIGFPE || number == SIGILL ||
           number == SIGTRAP;
}

static hx_status check_alive(hx_worker *worker, hx_error *error) {
    if (worker->state == HX_WORKER_FINE) return HX_OK;
    if (!worker->pid) return hx_fail(error, HX_QNN_ERROR, "QNN's process has ended");
    int cause = end_process(worker);
    if (worker->state == HX_WORKER_CANCELLED) return hx_fail(error, HX_CANCELLED, "cancelled");
    if (worker->state == HX_WORKER_GONE && WIFSIGNALED(cause) && !is_fault(WTERMSIG(cause)))
        worker->state = HX_WORKER_KILLED;
    if (worker->state == HX_WORKER_LATE && has_stalled(worker))
        hx_error_set(error, HX_QNN_ERROR, "QNN hung: it stopped using the processor before it finished");
    else if (worker->state == HX_WORKER_LATE)
        hx_error_set(error, HX_QNN_ERROR, "QNN did not finish within %g s", worker->limit_s);
    else if (worker->state == HX_WORKER_KILLED)
        hx_error_set(error, HX_QNN_ERROR, "QNN was stopped from outside (%s), as when memory runs out",
                     strsignal(WTERMSIG(cause)));
    else if (WIFSIGNALED(cause))
        hx_error_set(error, HX_QNN_ERROR, "QNN crashed (%s)", strsignal(WTERMSIG(cause)));
    else
        hx_error_set(error, HX_QNN_ERROR, "QNN ended its process with status %d", WEXITSTATUS(cause));
    append_complaints(worker, error);
    return HX_QNN_ERROR;
}

static void start_clock(hx_worker *worker, double limit_s, const char *step) {
    worker->limit_s = limit_s;
    worker->deadline_ms = limit_s > 0 ? hx_now_ms() + 1000 * limit_s : INFINITY;
    worker->step = step;
    worker->limits_processor_time = false;
    worker->idle_polls = 0;
}

void hx_worker_limit_processor_time(hx_worker *worker) {
    enum { SLOWEST_MACHINE = 20 };
    worker->limits_processor_time = true;
    worker->processor_start_s = worker->processor_seen_s = processor_seconds(worker->pid);
    worker->deadline_ms = hx_now_ms() + 1000 * SLOWEST_MACHINE * worker->limit_s;
}

void hx_worker_begin(hx_worker *worker, hx_request request, size_t bytes, double limit_s, const char *step) {
    if (!worker->pid) worker->state = HX_WORKER_GONE;
    worker->output = (hx_worker_output){0};
    start_clock(worker, limit_s, step);
    hx_worker_write(worker, &(hx_wire_header){request, bytes}, sizeof(hx_wire_header));
}

void hx_worker_write(hx_worker *worker, const void *item, size_t bytes) {
    static const char padding[HX_WIRE_ALIGNMENT] = {0};
    stage(worker, item, bytes);
    stage(worker, padding, hx_wire_size(bytes) - bytes);
}

hx_status hx_worker_read(hx_worker *worker, void *item, size_t bytes, hx_error *error) {
    char padding[HX_WIRE_ALIGNMENT];
    transfer(worker, NULL, item, bytes);
    transfer(worker, NULL, padding, hx_wire_size(bytes) - bytes);
    return check_alive(worker, error);
}

hx_status hx_worker_await(hx_worker *worker, size_t *out_bytes, hx_error *error) {
    hx_wire_header header = {0};
    hx_worker_flush(worker);
    HX_TRY(hx_worker_read(worker, &header, sizeof header, error));
    drain_output(worker);
    if (out_bytes) *out_bytes = header.bytes;
    if (header.kind == HX_OK) return HX_OK;

    char message[sizeof error->message] = "";
    HX_TRY(hx_worker_read(worker, message, HX_MIN(header.bytes, sizeof message), error));
    hx_error_set(error, (hx_status)header.kind, "%.*s", (int)sizeof message, message);
    append_complaints(worker, error);
    return (hx_status)header.kind;
}

/* Renumbers a descriptor to 4 or more, as spawn overwrites 0 to 3 in the child. A daemon may have left those free. */
static int move_up(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, HX_WORKER_SOCKET + 1);
    close(descriptor);
    return moved;
}

/* Returns an errno. */
static int spawn(char *const *arguments, int socket, int output, pid_t *out_pid) {
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure) return failure;
    failure = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    if (!failure) failure = posix_spawn_file_actions_adddup2(&actions, socket, HX_WORKER_SOCKET);
    if (!failure) failure = posix_spawn(out_pid, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static hx_status launch(hx_worker *worker, char *const *arguments, hx_error *error) {
    int sockets[2] = {-1, -1}, output[2] = {-1, -1};
    pid_t pid = 0;
    bool connected = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                     pipe2(output, O_CLOEXEC) == 0 && fcntl(output[0], F_SETFL, O_NONBLOCK) == 0 &&
                     (sockets[1] = move_up(sockets[1])) >= 0 && (output[1] = move_up(output[1])) >= 0;
    int failure = connected ? spawn(arguments, sockets[1], output[1], &pid) : errno;
    for (int end = failure ? 0 : 1; end < 2; end++) {
        if (sockets[end] >= 0) close(sockets[end]);
        if (output[end] >= 0) close(output[end]);
    }
    if (failure == ENOMEM) return hx_fail_memory(error);
    if (failure) return hx_fail(error, HX_IO_ERROR, "cannot start %s: %s", arguments[0], strerror(failure));
    worker->pid = pid;
    worker->socket = sockets[0];
    worker->output_pipe = output[0];
    return HX_OK;
}

static hx_status await_greeting(hx_worker *worker, const char *program, hx_error *error) {
    hx_wire_greeting greeting = {0};
    size_t bytes = 0;
    start_clock(worker, START_LIMIT_S, NULL);
    HX_TRY(hx_worker_await(worker, &bytes, error));
    if (bytes == sizeof greeting) HX_TRY(hx_worker_read(worker, &greeting, sizeof greeting, error));
    if (greeting.protocol != HX_WORKER_PROTOCOL)
        return hx_fail(error, HX_VERSION_SKEW, "%s is from another release of hexcast: install the two together",
                       program);
    worker->versions = greeting.versions;
    return HX_OK;
}

hx_status hx_worker_start(hx_worker *worker, const hx_host *host, const char *folder, int soc_id, hx_error *error) {
    *worker = (hx_worker){.host = host};
    char program[HX_MAX_PATH], soc[16];
    HX_TRY(hx_qnn_find_worker(program, error));
    snprintf(soc, sizeof soc, "%d", soc_id);
    HX_TRY(launch(worker, (char *[]){program, (char *)folder, soc, NULL}, error));
    hx_status status = await_greeting(worker, program, error);
    if (status == HX_OK) return HX_OK;
    if (worker->state == HX_WORKER_GONE) {
        hx_error_prefix(error, "the QNN libraries in '%s' do not load, and may be damaged", folder);
        status = HX_QNN_MISSING;
        if (error) error->code = status;
    }
    hx_worker_stop(worker);
    return status;
}
