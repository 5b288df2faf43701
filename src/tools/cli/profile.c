/* Each CPU step is timed, and its time is charged to the step's main node. For NPU ops QNN reports only cycles, so a
 * partition's time is divided among its ops in proportion to their cycles. The emulator's cycles are only the host's
 * time, so there the compile's estimate is divided instead, by Qualcomm's simulator. */
#include "tools/cli/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/json.h"
#include "runtime/program.h"

enum { MOST_CALLS = 15, ROWS_SHOWN = 12 };

typedef struct span {
    const hx_source *source;
    const char *kernel;
    bool on_npu;
    bool is_divided; /* a partition whose time is counted again, op by op, in the spans that follow it */
    uint64_t cycles;
    double start_ms, ms;
    const hx_node *partition; /* set if the span is a whole partition */
} span;

typedef struct recording {
    hx_arena *arena;
    HX_LIST(span) spans;
    HX_LIST(hx_op_cost) ops; /* of the partition that is running */
    double start_ms, ms;
    bool is_simulated, out_of_memory;
} recording;

static void add_span(recording *r, span added) { r->out_of_memory |= !HX_PUSH(r->arena, &r->spans, added); }

static void see_op(void *user, const hx_op_cost *cost) {
    recording *r = user;
    if (cost->cycles > 0) r->out_of_memory |= !HX_PUSH(r->arena, &r->ops, *cost);
}

static const hx_source *source_named(const hx_graph *body, const char *label) {
    static const hx_source boundary = {"(NPU inputs and outputs)", "", "", ""};
    for (size_t i = 0; i < body->node_count; i++)
        if (strncmp(hx_node_source(body->nodes[i])->name, label, HX_LONGEST_OP_LABEL) == 0)
            return hx_node_source(body->nodes[i]);
    return &boundary;
}

static void see_step(void *user, const hx_node *node, const char *kernel, double start_ms, double end_ms) {
    static const hx_source partition = {"(NPU partition)", "", "", ""};
    recording *r = user;
    span step = {hx_node_source(node), kernel ? kernel : "", .start_ms = start_ms - r->start_ms,
                 .ms = end_ms - start_ms};
    if (node->opaque && !hx_custom_op_of(node))
        step = (span){&partition, "qnn", true, r->ops.count > 0, 0, step.start_ms, step.ms, node};
    for (size_t i = 0; i < r->ops.count; i++) step.cycles += r->ops.items[i].cycles;
    add_span(r, step);
    const hx_graph *body = hx_partition_body(node);
    for (size_t i = 0; body && i < r->ops.count; i++) {
        const hx_op_cost *op = &r->ops.items[i];
        double ms = step.ms * (double)op->cycles / (double)step.cycles;
        add_span(r, (span){source_named(body, op->label), "qnn", true, false, op->cycles, step.start_ms, ms});
        step.start_ms += ms;
    }
    r->ops.count = 0;
}

static hx_status record_call(cli_model *model, recording *r, hx_error *error) {
    HX_TRY(cli_model_reset_state(model, error));
    hx_npu *npu = model->program->npu;
    hx_op_observer observer = {see_op, r};
    if (npu && !r->is_simulated) hx_npu_observe_ops(npu, &observer);
    model->session->profile = see_step;
    model->session->profile_user = r;
    r->start_ms = hx_now_ms();
    hx_status status = cli_model_call(model, error);
    model->session->profile = NULL;
    if (npu) hx_npu_observe_ops(npu, NULL);
    for (size_t i = 0; i < r->spans.count; i++) r->ms += r->spans.items[i].is_divided ? 0 : r->spans.items[i].ms;
    return status == HX_OK && r->out_of_memory ? hx_fail_memory(error) : status;
}

static hx_status add_simulated(cli_context *cli, const hx_module *program, span whole, recording *r, hx_error *error) {
    const hx_graph *body = hx_partition_body(whole.partition);
    double *cycles = HX_NEW(r->arena, double, body->node_count), start_ms = whole.start_ms;
    if (!cycles) return hx_fail_memory(error);
    HX_TRY(cli->program->split_cycles(cli, program, whole.partition, (double)whole.cycles, cycles, error));
    whole.is_divided = true;
    add_span(r, whole);
    for (size_t i = 0; i < body->node_count; i++) {
        double ms = whole.ms * cycles[i] / (double)whole.cycles;
        add_span(r, (span){hx_node_source(body->nodes[i]), "simulated", true, false, (uint64_t)ceil(cycles[i]),
                           start_ms, ms});
        start_ms += ms;
    }
    return HX_OK;
}

/* Gives each partition of the call its estimated time in place of the emulator's, and lays the steps end to end. */
static hx_status simulate_call(cli_context *cli, const cli_model *model, const cli_estimate *estimate, recording *call,
                               hx_error *error) {
    recording r = {call->arena, .is_simulated = true};
    size_t partitions = 0;
    for (size_t i = 0; i < call->spans.count; i++) {
        span step = call->spans.items[i];
        step.start_ms = r.ms;
        if (step.partition && partitions < estimate->partition_cycles.count) {
            step.cycles = (uint64_t)estimate->partition_cycles.items[partitions++];
            step.ms = estimate->ms * (double)step.cycles / (double)estimate->cycles;
        }
        if (step.cycles && hx_partition_body(step.partition))
            HX_TRY(add_simulated(cli, &model->program->module, step, &r, error));
        else
            add_span(&r, step);
        r.ms += step.ms;
    }
    *call = r;
    return r.out_of_memory ? hx_fail_memory(error) : HX_OK;
}

static int longest_call_first(const void *a, const void *b) {
    double first = ((const recording *)a)->ms, second = ((const recording *)b)->ms;
    return (first < second) - (first > second);
}

/* One row of a ranking: all spans of one node or one module. `total` is a copy of the first span, with `ms` and
 * `cycles` summed over all of them. */
typedef struct row {
    const char *name;
    span total;
} row;

typedef struct ranking {
    hx_table by_key;
    HX_LIST(row *) rows;
} ranking;

static bool charge(ranking *to, const char *name, size_t length, uint64_t key, const span *spent) {
    hx_arena *arena = to->by_key.arena;
    row *found = hx_table_get(&to->by_key, key);
    if (found) {
        found->total.ms += spent->ms;
        found->total.cycles += spent->cycles;
        return true;
    }
    found = hx_arena_copy(arena, &(row){hx_arena_text(arena, name, length), *spent}, 1, sizeof *found);
    return found && found->name && hx_table_put(&to->by_key, key, found) && HX_PUSH(arena, &to->rows, found);
}

static int longest_row_first(const void *a, const void *b) {
    const row *first = *(const row *const *)a, *second = *(const row *const *)b;
    int order = (first->total.ms < second->total.ms) - (first->total.ms > second->total.ms);
    return order ? order : strcmp(first->name, second->name);
}

static void sort_rows(ranking *ranked) {
    if (ranked->rows.count) qsort((void *)ranked->rows.items, ranked->rows.count, sizeof(row *), longest_row_first);
}

/* A module's time includes that of the modules inside it. */
static bool rank(const recording *r, ranking *nodes, ranking *modules) {
    for (const span *spent = r->spans.items; spent < r->spans.items + r->spans.count; spent++) {
        if (spent->is_divided) continue;
        const char *name = spent->source->name, *module = spent->source->module;
        if (!charge(nodes, name, strlen(name), hx_hash(name, strlen(name), spent->on_npu), spent)) return false;
        const char *separator = strchr(module, '/') ? "/" : "."; /* ONNX has scopes such as /layer1/layer1.0/conv1 */
        for (size_t end = 1; *module && module[end - 1]; end++)
            if (strchr(separator, module[end]) && !charge(modules, module, end, hx_hash(module, end, 0), spent))
                return false;
    }
    sort_rows(nodes);
    sort_rows(modules);
    return true;
}

/* Leaves the object open, for the caller to add to. */
static void write_span(hx_buffer *out, const char *key, const span *spent) {
    hx_json_open(out, key, '{');
    hx_json_add_text(out, "name", spent->source->name);
    hx_json_add_text(out, "op", spent->source->op);
    hx_json_add_text(out, "module", spent->source->module);
    hx_json_add_text(out, "source", spent->source->location);
    hx_json_add_text(out, "backend", spent->on_npu ? "npu" : "cpu");
    hx_json_add_text(out, "kernel", spent->kernel);
    if (spent->cycles) hx_json_add_int(out, "cycles", (int64_t)spent->cycles);
}

static void write_json(hx_buffer *out, const recording *r, const ranking *nodes, const ranking *modules) {
    hx_json_open(out, "profile", '{');
    hx_json_add_real(out, "ms", r->ms);
    hx_json_add_text(out, "npu_times", r->is_simulated ? "simulated" : "measured");
    hx_json_open(out, "nodes", '[');
    for (size_t i = 0; i < nodes->rows.count; i++) {
        write_span(out, NULL, &nodes->rows.items[i]->total);
        hx_json_add_real(out, "ms", nodes->rows.items[i]->total.ms);
        hx_json_close(out, "}");
    }
    hx_json_close(out, "]");
    hx_json_open(out, "modules", '[');
    for (size_t i = 0; i < modules->rows.count; i++) {
        hx_json_open(out, NULL, '{');
        hx_json_add_text(out, "module", modules->rows.items[i]->name);
        hx_json_add_real(out, "ms", modules->rows.items[i]->total.ms);
        if (modules->rows.items[i]->total.cycles)
            hx_json_add_int(out, "cycles", (int64_t)modules->rows.items[i]->total.cycles);
        hx_json_close(out, "}");
    }
    hx_json_close(out, "]}");
}

static void write_table(hx_buffer *out, const char *heading, const ranking *ranked, double total_ms, bool in_detail) {
    if (ranked->rows.count) hx_buffer_printf(out, "\n%10s %6s  %s\n", "ms", "share", heading);
    for (size_t i = 0; i < HX_MIN(ranked->rows.count, (size_t)ROWS_SHOWN); i++) {
        const row *shown = ranked->rows.items[i];
        const span *total = &shown->total;
        hx_buffer_printf(out, "%10.3f %5.1f%%  %-*s", total->ms, total_ms > 0 ? 100 * total->ms / total_ms : 0,
                         in_detail ? 24 : 0, shown->name);
        if (in_detail)
            hx_buffer_printf(out, " %s %-16s %s", total->on_npu ? "NPU" : "CPU", total->kernel, total->source->module);
        hx_buffer_printf(out, "\n");
    }
    if (ranked->rows.count > ROWS_SHOWN)
        hx_buffer_printf(out, "%19s%zu more are in --json\n", "", ranked->rows.count - ROWS_SHOWN);
}

/* Writes Chrome's trace event format. Start and end times are rounded, not durations, so that adjacent spans never
 * overlap. */
static hx_status write_trace(const cli_context *cli, const recording *r, hx_engine engine, hx_error *error) {
    hx_buffer out = {.host = &cli->host};
    hx_buffer_printf(&out,
                     "{\"traceEvents\":[{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"hexcast "
                     "on %s\"}}",
                     r->is_simulated ? "the CPU and a simulated NPU" : cli_engine_phrase(engine));
    for (const span *spent = r->spans.items; spent < r->spans.items + r->spans.count; spent++) {
        int64_t start_ns = (int64_t)(1e6 * spent->start_ms), end_ns = (int64_t)(1e6 * (spent->start_ms + spent->ms));
        bool is_inside = spent->on_npu && !spent->is_divided && spent->cycles;
        hx_json_open(&out, NULL, '{');
        hx_json_add_text(&out, "name", spent->source->name);
        hx_buffer_printf(&out, ",\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f", 1 + is_inside,
                         (double)start_ns / 1e3, (double)(end_ns - start_ns) / 1e3);
        write_span(&out, "args", spent);
        hx_json_close(&out, "}}");
    }
    hx_json_close(&out, "]}\n");
    hx_status status =
        out.failed ? hx_fail_memory(error) : hx_write_file(cli->settings.trace, out.data, out.size, error);
    hx_buffer_free(&out);
    return status;
}

hx_status cli_profile(cli_context *cli, cli_model *model, const cli_estimate *estimate, size_t most_calls,
                      hx_error *error) {
    bool simulates =
        hx_program_engine(model->program) == HX_ENGINE_EMULATOR && estimate->cycles && cli->program->split_cycles;
    recording calls[MOST_CALLS];
    size_t count = HX_MAX(HX_MIN(most_calls, (size_t)MOST_CALLS), 1);
    for (size_t i = 0; i < count; i++) {
        HX_TRY(hx_progress(&cli->host, "Profiling", i, count, error));
        calls[i] = (recording){&cli->arena, .is_simulated = simulates};
        HX_TRY(record_call(model, &calls[i], error));
    }
    qsort(calls, count, sizeof *calls, longest_call_first);
    recording *median = &calls[count / 2];
    if (simulates) HX_TRY(simulate_call(cli, model, estimate, median, error));

    ranking nodes = {.by_key.arena = &cli->arena}, modules = nodes;
    if (!rank(median, &nodes, &modules)) return hx_fail_memory(error);
    if (cli->settings.profile && cli->settings.json) {
        write_json(&cli->out, median, &nodes, &modules);
    } else if (cli->settings.profile) {
        if (simulates)
            hx_buffer_printf(&cli->out, "\nBelow, the NPU's times are simulated, and the CPU's are this host's.\n");
        write_table(&cli->out, "node", &nodes, median->ms, true);
        write_table(&cli->out, "module, with those inside it", &modules, median->ms, false);
    }
    return cli->settings.trace ? write_trace(cli, median, hx_program_engine(model->program), error) : HX_OK;
}
