/* hexcast-qnn-worker FOLDER SOC_ID: loads Qualcomm's libraries for one SoC, and answers its parent's requests. The
 * protocol is in qnn/protocol.h. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/buffer.h"
#include "qnn/context.h"
#include "tools/qnn_worker/replay.h"

typedef struct slot {
    hx_qnn_context context;
    char *request; /* the load request, kept alive because the context's binary lies inside it */
} slot;

typedef struct server {
    const hx_qnn *qnn;
    hx_arena arena;
    HX_LIST(slot) slots;
    char *request;
    request_reader reader;
    hx_buffer costs; /* the hx_op_cost of each op in the latest run */
    hx_error error;
} server;

/* Ends the process when the parent's end of the socket closes, whatever QNN is doing then. */
static void *watch_parent(void *unused) {
    (void)unused;
    struct pollfd socket = {HX_WORKER_SOCKET, POLLRDHUP, 0};
    while (poll(&socket, 1, -1) < 0 && errno == EINTR) {
    }
    _Exit(EXIT_SUCCESS);
}

static void receive(void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = recv(HX_WORKER_SOCKET, (char *)data + done, bytes - done, 0);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            _Exit(EXIT_SUCCESS);
    }
}

static void send_bytes(const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t count = send(HX_WORKER_SOCKET, (const char *)data + done, bytes - done, MSG_NOSIGNAL);
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            _Exit(EXIT_SUCCESS);
    }
}

static void send_item(const void *item, size_t bytes) {
    static const char padding[HX_WIRE_ALIGNMENT] = {0};
    send_bytes(item, bytes);
    send_bytes(padding, hx_wire_size(bytes) - bytes);
}

/* Flushes first, because whatever QNN printed must reach the parent before the answer does. */
static void begin_answer(hx_status status, size_t bytes) {
    fflush(NULL);
    send_item(&(hx_wire_header){status, bytes}, sizeof(hx_wire_header));
}

static void answer_failure(hx_status status, const hx_error *error) {
    size_t bytes = strlen(error->message) + 1;
    begin_answer(status, hx_wire_size(bytes));
    send_item(error->message, bytes);
}

/* Each serve_ function sends its own answer on success. On failure, serve_request sends the error. */

static hx_status serve_register(server *s) {
    const uint64_t *sizes = TAKE(&s->reader, uint64_t, 2);
    hx_op_package package = {TAKE(&s->reader, char, sizes[0])};
    package.provider = TAKE(&s->reader, char, sizes[1]);
    HX_TRY(hx_qnn_register(s->qnn, &package, &s->error));
    begin_answer(HX_OK, 0);
    return HX_OK;
}

static hx_status serve_validate(server *s) {
    HX_TRY(replay_validate(s->qnn, &s->reader, &s->error));
    begin_answer(HX_OK, 0);
    return HX_OK;
}

static hx_status serve_prepare(server *s) {
    void *binary = NULL;
    hx_wire_prepared prepared = {0};
    HX_TRY(replay_prepare(s->qnn, &s->reader, &binary, &prepared, &s->error));
    uint64_t bytes = prepared.binary_bytes;
    hx_qnn_context context;
    hx_status status = hx_qnn_context_open(&context, NULL, s->qnn, binary, bytes, &s->error);
    prepared.htp_version = (uint64_t)context.htp_version;
    hx_qnn_context_close(&context);
    HX_TRY(status);
    begin_answer(HX_OK, sizeof prepared + hx_wire_size(bytes));
    send_item(&prepared, sizeof prepared);
    send_item(binary, bytes);
    return HX_OK;
}

static hx_status serve_simulate(server *s) {
    hx_wire_prepared prepared = {0};
    HX_TRY(replay_prepare(s->qnn, &s->reader, NULL, &prepared, &s->error));
    begin_answer(HX_OK, sizeof prepared);
    send_item(&prepared, sizeof prepared);
    return HX_OK;
}

static void send_ports(const qnn_tensor *tensors, const uint32_t *ports, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        hx_wire_port wire = {.port = ports[i], .dtype = tensors[i].dtype, .rank = tensors[i].rank};
        snprintf(wire.name, sizeof wire.name, "%s", tensors[i].name);
        memcpy(wire.dims, tensors[i].dims, HX_MIN(wire.rank, HX_MAX_RANK) * sizeof *wire.dims);
        send_item(&wire, sizeof wire);
    }
}

static hx_status describe_graph(const hx_qnn_context *context, const char *name, hx_error *error) {
    const hx_qnn_graph *graph = context->graph_count == 1 ? context->graphs : NULL;
    for (size_t i = 0; i < context->graph_count; i++)
        if (strcmp(context->graphs[i].name, name) == 0) graph = &context->graphs[i];
    if (!graph) return hx_fail(error, HX_BAD_FILE, "the NPU context has no graph '%s'", name);
    hx_wire_description wire = {(uint32_t)context->graph_count, (uint32_t)strlen(graph->name), graph->input_count,
                                graph->output_count};
    size_t ports_bytes = ((size_t)wire.input_count + wire.output_count) * hx_wire_size(sizeof(hx_wire_port));
    begin_answer(HX_OK, sizeof wire + hx_wire_size(wire.name_bytes) + ports_bytes);
    send_item(&wire, sizeof wire);
    send_item(graph->name, wire.name_bytes);
    send_ports(graph->inputs, graph->input_ports, graph->input_count);
    send_ports(graph->outputs, graph->output_ports, graph->output_count);
    return HX_OK;
}

static hx_status serve_describe(server *s) {
    const uint64_t *sizes = TAKE(&s->reader, uint64_t, 2);
    const char *name = TAKE(&s->reader, char, sizes[0]), *binary = TAKE(&s->reader, char, sizes[1]);
    hx_qnn_context context;
    hx_status status = hx_qnn_context_open(&context, NULL, s->qnn, binary, sizes[1], &s->error);
    if (status == HX_OK) status = describe_graph(&context, name, &s->error);
    hx_qnn_context_close(&context);
    return status;
}

static hx_status serve_load(server *s) {
    const uint64_t *fields = TAKE(&s->reader, uint64_t, 2);
    uint64_t number = fields[0], bytes = fields[1];
    const char *binary = TAKE(&s->reader, char, bytes);
    if (number == s->slots.count && !HX_PUSH(&s->arena, &s->slots, (slot){0})) return hx_fail_memory(&s->error);
    require(number < s->slots.count);
    slot *chosen = &s->slots.items[number];
    hx_qnn_context_close(&chosen->context);
    hx_free(NULL, chosen->request);
    chosen->request = s->request;
    s->request = NULL;
    HX_TRY(hx_qnn_context_open(&chosen->context, NULL, s->qnn, binary, bytes, &s->error));
    HX_TRY(hx_qnn_contexts_load(&chosen->context, 1, &s->error));
    begin_answer(HX_OK, 0);
    return HX_OK;
}

static hx_status read_call(server *s, const hx_wire_call *call, hx_qnn_signature *signature, hx_qnn_graph **out_graph) {
    require(call->slot < s->slots.count);
    *signature = (hx_qnn_signature){TAKE(&s->reader, char, call->name_bytes), call->input_count, call->output_count};
    signature->bytes = TAKE(&s->reader, uint64_t, call->input_count + call->output_count);
    return hx_qnn_find_graph(&s->slots.items[call->slot].context, signature, out_graph, &s->error);
}

static hx_status serve_bind(server *s) {
    hx_qnn_signature signature;
    hx_qnn_graph *graph;
    HX_TRY(read_call(s, TAKE(&s->reader, hx_wire_call, 1), &signature, &graph));
    begin_answer(HX_OK, 0);
    return HX_OK;
}

static void keep_cost(void *costs, const hx_op_cost *cost) { hx_buffer_append(costs, cost, sizeof *cost); }

static hx_status serve_execute(server *s) {
    const hx_wire_call *call = TAKE(&s->reader, hx_wire_call, 1);
    hx_qnn_signature signature;
    hx_qnn_graph *graph;
    HX_TRY(read_call(s, call, &signature, &graph));
    const uint64_t *output_bytes = signature.bytes + signature.input_count;
    const void **in = HX_NEW(&s->reader.arena, const void *, signature.input_count);
    void **out = HX_NEW(&s->reader.arena, void *, signature.output_count);
    if (!in || !out) return hx_fail_memory(&s->error);
    for (size_t i = 0; i < signature.input_count; i++) in[i] = take_bytes(&s->reader, signature.bytes[i]);
    size_t answer_bytes = 0;
    for (size_t i = 0; i < signature.output_count; i++) {
        out[i] = HX_NEW(&s->reader.arena, char, output_bytes[i]);
        if (!out[i]) return hx_fail_memory(&s->error);
        answer_bytes += hx_wire_size(output_bytes[i]);
    }
    hx_qnn_set_buffers(graph, in, out);
    s->costs.size = 0;
    hx_op_observer observer = {keep_cost, &s->costs};
    HX_TRY(
        hx_qnn_check(hx_qnn_execute(s->qnn, graph, call->wants_costs ? &observer : NULL), "run the graph", &s->error));
    if (s->costs.failed) return hx_fail_memory(&s->error);
    begin_answer(HX_OK, answer_bytes + s->costs.size);
    for (size_t i = 0; i < signature.output_count; i++) send_item(out[i], output_bytes[i]);
    send_item(s->costs.data, s->costs.size);
    return HX_OK;
}

/* Serves one request. Returns false if there is no memory to receive it; the stream cannot be read further then. */
static bool serve_request(server *s) {
    static hx_status (*const handlers[])(server *) = {
        [HX_REQUEST_REGISTER] = serve_register, [HX_REQUEST_VALIDATE] = serve_validate,
        [HX_REQUEST_PREPARE] = serve_prepare,   [HX_REQUEST_DESCRIBE] = serve_describe,
        [HX_REQUEST_LOAD] = serve_load,         [HX_REQUEST_BIND] = serve_bind,
        [HX_REQUEST_EXECUTE] = serve_execute,   [HX_REQUEST_SIMULATE] = serve_simulate,
    };
    hx_wire_header header;
    receive(&header, sizeof header);
    require(header.kind < HX_COUNT(handlers) && header.bytes % HX_WIRE_ALIGNMENT == 0);
    s->request = hx_alloc(NULL, header.bytes, 1);
    if (!s->request) return false;
    receive(s->request, header.bytes);
    s->reader = (request_reader){s->request, s->request + header.bytes};
    hx_status status = handlers[header.kind](s);
    if (status != HX_OK) answer_failure(status, &s->error);
    hx_arena_free(&s->reader.arena);
    hx_free(NULL, s->request);
    return true;
}

/* The parent reads QNN's estimates of DDR traffic from standard output. Some releases of QNN log them instead, so such
 * log lines are printed here. */
static void print_figures(const char *line) {
    if (strstr(line, "_bytes=")) puts(line);
}

int main(int argc, char **argv) {
    pthread_t watcher;
    if (argc != 3 || pthread_create(&watcher, NULL, watch_parent, NULL) != 0) {
        fputs("hexcast starts this program by itself; it is not for use by hand.\n", stderr);
        return 2;
    }
    /* QNN may crash, and the parent recovers. So write no core file, and flush each line so that none is lost. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Ctrl-C reaches the whole process group. The worker ignores it, and leaves the parent to decide what to do. */
    signal(SIGINT, SIG_IGN);

    server s = {0};
    hx_qnn_settings settings = {argv[1], (int)strtol(argv[2], NULL, 10), print_figures};
    hx_status status = hx_qnn_connect(&settings, &s.qnn, &s.error);
    if (status == HX_OK) status = hx_qnn_open_device(&s.error);
    if (status != HX_OK) {
        answer_failure(status, &s.error);
        _Exit(EXIT_FAILURE);
    }
    begin_answer(HX_OK, sizeof(hx_wire_greeting));
    send_item(&(hx_wire_greeting){HX_WORKER_PROTOCOL, s.qnn->versions}, sizeof(hx_wire_greeting));
    while (serve_request(&s)) {
    }
    fputs("error: out of memory\n", stderr);
    _Exit(EXIT_FAILURE);
}
