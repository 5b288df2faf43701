/* Norms and softmax along the last axis. A few rows at a time become floats, which stay in the first-level cache. */
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/quantized/families.h"

enum { PIECE = 4096 /* elements */ };

typedef struct rows_step {
    const hx_cpu_isa *isa;
    hx_cpu_slot in, out;
    hx_coding from, to;
    hx_op op;
    int64_t columns, piece_rows;
    const float *scale, *bias; /* of a norm */
    float epsilon;
} rows_step;

static void run_rows(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rows_step *step = state;
    for (int64_t row = first; row < end; row += step->piece_rows) {
        hx_block reals = {worker->scratch, step->columns, HX_MIN(end - row, step->piece_rows), step->columns};
        hx_source_block source = {reals.data, reals.stride};
        int64_t at = row * step->columns, count = reals.rows * step->columns;
        const char *in = (const char *)hx_cpu_address(worker, step->in) + at * step->from.size;
        step->isa->integers->dequantize(reals.data, in, count, &step->from);
        if (step->scale) {
            step->isa->floats->normalize(&(hx_norm_rows){reals, source, step->scale, step->bias, step->epsilon});
        } else {
            step->isa->floats->softmax(
                &(hx_softmax_rows){reals, source, .scale = 1, .takes_log = step->op == HX_OP_LOG_SOFTMAX});
        }
        char *out = (char *)hx_cpu_address(worker, step->out) + at * step->to.size;
        step->isa->integers->quantize(out, reals.data, count, &step->to);
    }
}

static bool takes_rows(const hx_node *node) {
    bool is_softmax = node->op == HX_OP_SOFTMAX || node->op == HX_OP_LOG_SOFTMAX;
    if (is_softmax ? node->attr.axis != hx_rank(node->in[0]) - 1
                   : node->op != HX_OP_LAYER_NORM && node->op != HX_OP_RMS_NORM) {
        return false;
    }
    for (int i = 1; i < node->input_count; i++) {
        if (!hx_is_channel_constant(node->in[i])) return false;
    }
    return hx_coding_of(node->in[0]).size && hx_coding_of(node->out[0]).size;
}

static const float *real_operand(hx_cpu_planner *planner, const hx_node *node, int index) {
    if (index >= node->input_count) return NULL;
    int64_t count = hx_count(node->in[index]);
    float *reals = hx_cpu_plan_memory(planner, (size_t)count, sizeof *reals);
    for (int64_t i = 0; reals && i < count; i++) reals[i] = (float)hx_channel_real(node->in[index], i);
    return reals;
}

static void plan_rows(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = node->in[0];
    rows_step step = {hx_cpu_planner_isa(planner),
                      .in = hx_cpu_read(planner, x),
                      .out = hx_cpu_write(planner, node->out[0]),
                      .from = hx_coding_of(x),
                      .to = hx_coding_of(node->out[0]),
                      .op = node->op,
                      .columns = hx_dim(x, -1),
                      .piece_rows = HX_MAX(PIECE / hx_dim(x, -1), 1),
                      .scale = real_operand(planner, node, 1),
                      .bias = real_operand(planner, node, 2)};
    if (step.scale) step.epsilon = node->attr.norm.epsilon;
    if (step.from.size == step.to.size) hx_cpu_allow_in_place(planner, step.out, step.in);
    hx_cpu_add_step(planner,
                    &(hx_cpu_step){step.scale ? "quantized_norm" : "quantized_softmax", run_rows, &step, sizeof step,
                                   .units = hx_count(x) / step.columns, .cycles = (double)hx_count(x),
                                   .scratch_bytes = (size_t)(step.piece_rows * step.columns) * sizeof(float)});
}

const hx_integer_family hx_integer_rows = {takes_rows, plan_rows};
