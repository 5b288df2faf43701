/* A piece that is simulated alone also pays to load its inputs and to store its outputs. Two neighbours that are
 * simulated together save just that cost at their common cut, so it can be measured and taken off. */
#include "npu/cycles/split.h"

#include <math.h>
#include <stdlib.h>

#include "ir/constant.h"
#include "npu/partition/bisect.h"

enum { MOST_PIECES = 48, MACS_PER_CYCLE = 4096, ELEMENTS_PER_CYCLE = 128 };
/* The cost of the cuts is itself an estimate, so it may not take more than this share of a piece's cycles. */
#define LARGEST_CUT_SHARE 0.9

double hx_rough_cycles(const hx_node *node) {
    double elements = 0;
    for (int i = 0; node->op != HX_OP_RESHAPE && i < node->input_count; i++)
        elements += (double)(node->op == HX_OP_GATHER && i == 0 ? 0 : hx_count(node->in[i]));
    return 1 + hx_node_macs(node) / MACS_PER_CYCLE + elements / ELEMENTS_PER_CYCLE;
}

/* A place where a piece may start. */
typedef struct cut {
    size_t start;
    int depth; /* how many modules the nodes on both sides are in together */
} cut;

static int common_depth(const char *a, const char *b) {
    int depth = 0;
    for (; *a && *a == *b; a++, b++) depth += *a == '.';
    return depth + (!*a && !*b);
}

/* A cut goes before each layer, so that a layer stays with the activation that the NPU fuses into it. */
static size_t list_cuts(hx_node_run run, cut *cuts) {
    size_t count = 0;
    const char *previous = NULL;
    for (size_t i = 0; i < run.count; i++) {
        if (hx_node_macs(run.nodes[i]) == 0 && !hx_op_is_norm(run.nodes[i]->op)) continue;
        const char *module = hx_node_source(run.nodes[i])->module;
        if (previous) cuts[count++] = (cut){i, common_depth(previous, module)};
        previous = module;
    }
    return count;
}

static int earliest_first(const void *a, const void *b) {
    return (((const cut *)a)->start > ((const cut *)b)->start) - (((const cut *)a)->start < ((const cut *)b)->start);
}

static int outermost_first(const void *a, const void *b) {
    int order = ((const cut *)a)->depth - ((const cut *)b)->depth;
    return order ? order : earliest_first(a, b);
}

/* Keeps the cuts between the outermost modules. Of the deepest level that does not fit whole, it keeps an even spread.
 */
static size_t choose_cuts(cut *cuts, size_t count) {
    size_t most = MOST_PIECES - 1;
    if (count <= most) return count;
    qsort(cuts, count, sizeof *cuts, outermost_first);
    size_t first = most, end = most;
    while (first > 0 && cuts[first - 1].depth == cuts[most].depth) first--;
    while (end < count && cuts[end].depth == cuts[most].depth) end++;
    for (size_t i = first; i < most; i++) cuts[i] = cuts[first + (i - first) * (end - first) / (most - first)];
    qsort(cuts, most, sizeof *cuts, earliest_first);
    return most;
}

typedef struct splitter {
    hx_preparer *preparer;
    hx_ir *ir;
} splitter;

/* *out_cycles is 0 if the nodes cannot be simulated by themselves. */
static hx_status simulate(const splitter *s, hx_node_run run, double *out_cycles, hx_error *error) {
    hx_body body;
    hx_netlist net = {0};
    hx_error failure;
    hx_prepared simulated = {0};
    hx_status status = hx_body_extract(s->ir, run, NULL, &body, &failure);
    if (status == HX_OK) status = hx_preparer_lower(s->preparer, body.graph, &net, &failure);
    if (status == HX_OK)
        status = hx_preparer_simulate(s->preparer, (hx_named_netlist){"piece", &net}, &simulated, &failure);
    hx_net_free(&net);
    hx_body_free(&body);
    *out_cycles = (double)simulated.cycles;
    return hx_unless_fatal(status, &failure, error);
}

/* Piece k is the nodes from starts[k] up to starts[k + 1]. Gives each piece's cycles, without the cost of its cuts. */
static hx_status simulate_pieces(const splitter *s, hx_node_run run, const size_t *starts, size_t count, double *cycles,
                                 hx_error *error) {
    double cut_costs[MOST_PIECES + 1] = {0};
    for (size_t k = 0; k < count; k++) {
        HX_TRY(hx_progress(s->ir->arena.host, "simulating each part", k, count, error));
        HX_TRY(simulate(s, hx_subrun(run, starts[k], starts[k + 1]), &cycles[k], error));
        double together = 0;
        if (k > 0 && cycles[k - 1] > 0 && cycles[k] > 0)
            HX_TRY(simulate(s, hx_subrun(run, starts[k - 1], starts[k + 1]), &together, error));
        if (together > 0) cut_costs[k] = fmax(cycles[k - 1] + cycles[k] - together, 0);
    }
    for (size_t k = 0; k < count; k++)
        cycles[k] -= fmin((cut_costs[k] + cut_costs[k + 1]) / 2, LARGEST_CUT_SHARE * cycles[k]);
    return HX_OK;
}

/* Scales the nodes' cycles so that they add up to `total`. */
static void scale_to(hx_node_run run, double total, double *by_node) {
    double sum = 0;
    for (size_t i = 0; i < run.count; i++) sum += by_node[run.nodes[i]->id];
    for (size_t i = 0; i < run.count; i++) by_node[run.nodes[i]->id] *= total / sum;
}

static hx_status split_cycles(hx_preparer *preparer, hx_ir *ir, hx_node_run run, double total, double *by_node,
                              hx_error *error) {
    cut *cuts = hx_alloc(ir->arena.host, run.count, sizeof *cuts);
    if (!cuts) return hx_fail_memory(error);
    size_t count = 1 + choose_cuts(cuts, list_cuts(run, cuts)), starts[MOST_PIECES + 1] = {0};
    for (size_t k = 1; k <= count; k++) starts[k] = k < count ? cuts[k - 1].start : run.count;
    hx_free(ir->arena.host, cuts);

    double cycles[MOST_PIECES] = {0};
    if (count > 1) HX_TRY(simulate_pieces(&(splitter){preparer, ir}, run, starts, count, cycles, error));
    for (size_t i = 0; i < run.count; i++) by_node[run.nodes[i]->id] = hx_rough_cycles(run.nodes[i]);
    for (size_t k = 0; k < count; k++)
        if (cycles[k] > 0) scale_to(hx_subrun(run, starts[k], starts[k + 1]), cycles[k], by_node);
    scale_to(run, total, by_node);
    return HX_OK;
}

/* Small positive numbers that vary, and suit every dtype and encoding. */
static void *make_up_weight(hx_arena *arena, const hx_value *weight) {
    void *data = hx_arena_alloc(arena, hx_bytes(weight), 1);
    double step = hx_has_float_dtype(weight) ? 0.01 : weight->type.quant ? 1 : 0;
    for (int64_t i = 0; data && i < hx_count(weight); i++)
        hx_store_real(weight->type.dtype, data, (size_t)i, step * (double)(1 + (i + (int64_t)weight->id) % 7));
    return data;
}

/* Gives a loaded constant made-up contents in the plain form, unless it has its own in that form. False when out of
 * memory. */
static bool stand_in(hx_arena *arena, hx_value *constant) {
    const hx_quant *quant = constant->type.quant;
    bool is_plain = !quant || hx_quant_is_plain(quant);
    if (is_plain && hx_held_data(constant)) return true;
    if (!is_plain) {
        float *scales = HX_NEW(arena, float, quant->scale_count);
        hx_quant plain = {quant->storage,    quant->bits,        quant->axis, quant->block,
                          quant->zero_point, quant->scale_count, scales};
        constant->type.quant = hx_arena_copy(arena, &plain, 1, sizeof plain);
        if (!scales || !constant->type.quant) return false;
        for (size_t i = 0; i < quant->scale_count; i++) scales[i] = 0x1p-10f;
    }
    return (constant->data = make_up_weight(arena, constant)) != NULL;
}

hx_status hx_split_loaded_cycles(const hx_preparer_options *options, const hx_graph *body, double total,
                                 double *by_node, hx_error *error) {
    hx_arena arena = {.host = options->host};
    hx_value *loaded = HX_NEW(&arena, hx_value, body->value_count);
    for (size_t i = 0; loaded && i < body->value_count; i++) loaded[i] = *body->values[i];
    hx_status status = loaded ? HX_OK : hx_fail_memory(error);
    for (size_t i = 0; status == HX_OK && i < body->value_count; i++)
        if (hx_is_constant(body->values[i]) && !stand_in(&arena, body->values[i])) status = hx_fail_memory(error);
    hx_preparer *preparer = NULL;
    hx_node_run run = {(const hx_node **)body->nodes, body->node_count};
    if (status == HX_OK) status = hx_preparer_open(options, &preparer, error);
    if (status == HX_OK) status = split_cycles(preparer, body->ir, run, total, by_node, error);
    hx_preparer_close(preparer);
    for (size_t i = 0; loaded && i < body->value_count; i++) *body->values[i] = loaded[i];
    hx_arena_free(&arena);
    return status;
}
