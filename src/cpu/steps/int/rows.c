/* Quantized norms and softmax along the last axis. The common 8-bit cases have integer kernels. The other cases are
 * dequantized a few rows at a time, so the floats stay in the first-level cache. */
#include <math.h>

#include "cpu/kernels/f32/kernels.h"
#include "cpu/steps/int/common.h"
#include "cpu/strides.h"

enum { PIECE = 4096 /* about how many elements are processed at a time */ };

typedef struct rows_step {
    const hx_cpu_isa *isa;
    hx_cpu_slot in, out;
    hx_coding from, to;
    hx_op op;
    int64_t columns, piece_rows;
    float *scale, *bias; /* NULL for a softmax; an RMS norm gets a bias of zeros */
    float epsilon;
} rows_step;

static void run_in_floats(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rows_step *step = state;
    for (int64_t row = first; row < end; row += step->piece_rows) {
        hx_block reals = {worker->scratch, step->columns, HX_MIN(end - row, step->piece_rows), step->columns};
        hx_source_block source = {reals.data, reals.stride};
        int64_t at = row * step->columns, count = reals.rows * step->columns;
        const char *in = (const char *)hx_cpu_address(worker, step->in) + at * step->from.size;
        step->isa->integers->dequantize(reals.data, in, count, &step->from);
        if (step->scale) {
            const float *bias = step->op == HX_OP_LAYER_NORM ? step->bias : NULL;
            step->isa->floats->normalize(&(hx_norm_rows){reals, source, step->scale, bias, step->epsilon});
        } else {
            step->isa->floats->softmax(
                &(hx_softmax_rows){reals, source, .scale = 1, .takes_log = step->op == HX_OP_LOG_SOFTMAX});
        }
        char *out = (char *)hx_cpu_address(worker, step->out) + at * step->to.size;
        step->isa->integers->quantize(out, reals.data, count, &step->to);
    }
}

static void run_in_bytes(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const rows_step *step = state;
    hx_byte_rows rows = {(uint8_t *)hx_cpu_address(worker, step->out) + first * step->columns,
                         (const uint8_t *)hx_cpu_address(worker, step->in) + first * step->columns,
                         .out_stride = step->columns,
                         .x_stride = step->columns,
                         .rows = end - first,
                         .columns = step->columns};
    if (step->scale) {
        double epsilon = step->epsilon / ((double)step->from.scale * step->from.scale);
        hx_integer_norm norm = {step->op == HX_OP_LAYER_NORM, step->from.zero_point, epsilon, step->scale, step->bias};
        step->isa->integers->normalize(&rows, &norm);
    } else {
        step->isa->integers->softmax(&rows, &step->from, &step->to, worker->scratch);
    }
}

static bool takes_rows(const hx_node *node) {
    if (!hx_cpu_normalizes_rows(node)) return false;
    for (int i = 1; i < node->input_count; i++) {
        if (!hx_is_channel_constant(node->in[i])) return false;
    }
    return hx_coding_of(node->in[0]).size && hx_coding_of(node->out[0]).size;
}

static float *real_operand(hx_cpu_planner *planner, const hx_node *node, int index) {
    int64_t count = hx_dim(node->in[0], -1);
    float *reals = hx_cpu_plan_memory(planner, (size_t)count + HX_WIDEST_VECTOR, sizeof *reals);
    for (int64_t i = 0; reals && index < node->input_count && i < count; i++) {
        reals[i] = (float)hx_channel_real(node->in[index], i);
    }
    return reals;
}

static bool suits_bytes(const rows_step *step) {
    if (step->from.size != 1 || step->to.size != 1 || step->columns > HX_INTEGER_MAX_DEPTH) return false;
    if (!step->scale) {
        return step->op == HX_OP_SOFTMAX && step->from.scale < 0x1p100F &&
               hx_can_requantize(1, 1 / (double)step->to.scale, UINT8_MAX);
    }
    /* A normalized value is at most sqrt(columns) in size. Epsilon must not vanish, or a constant row divides by 0. */
    bool suits = step->epsilon / step->from.scale / step->from.scale > 0x1p-40F;
    for (int64_t i = 0; i < step->columns; i++) {
        suits = suits && hx_can_requantize(sqrt((double)step->columns), step->scale[i] / step->to.scale,
                                           step->bias[i] / step->to.scale);
    }
    return suits;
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
                      .piece_rows = HX_MAX(PIECE / hx_dim(x, -1), 1)};
    if (node->input_count > 1) {
        step.scale = real_operand(planner, node, 1);
        step.bias = real_operand(planner, node, 2);
        step.epsilon = node->attr.norm.epsilon;
        if (!step.scale || !step.bias) return;
    }
    bool in_bytes = suits_bytes(&step);
    for (int64_t i = 0; in_bytes && step.scale && i < step.columns; i++) {
        step.scale[i] /= step.to.scale;
        step.bias[i] = step.bias[i] / step.to.scale + (float)step.to.zero_point;
    }
    if (step.from.size == step.to.size) hx_cpu_allow_in_place(planner, step.out, step.in);
    const char *names[2][2] = {{"quantized_softmax", "quantized_norm"}, {"int8_softmax", "int8_norm"}};
    HX_ADD_STEP(planner, names[in_bytes][step.scale != NULL], in_bytes ? run_in_bytes : run_in_floats, &step,
                .units = hx_count(x) / step.columns, .cycles = (double)hx_count(x) / (in_bytes ? 3 : 1),
                .scratch_bytes = (size_t)(step.piece_rows * step.columns + HX_WIDEST_VECTOR) * sizeof(float));
}

const hx_cpu_family hx_integer_rows = {takes_rows, plan_rows};
