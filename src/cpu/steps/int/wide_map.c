/* A pointwise node on 16-bit values, as one step: each piece is dequantized, computed in float32 and quantized while it
 * is in cache. An operand may repeat along the leading axes. */
#include "cpu/kernels/f32/kernels.h"
#include "cpu/steps/int/common.h"

enum { PIECE = 512 /* elements processed at a time, which is also one unit of work */ };

typedef struct wide_operand {
    hx_cpu_slot slot;
    hx_coding coding;
    int64_t period;
} wide_operand;

typedef struct wide_step {
    const hx_cpu_isa *isa;
    const hx_attr *attr;
    hx_op op;
    int operand_count;
    wide_operand in[2], out;
} wide_step;

static hx_source_block read_piece(const wide_step *step, const wide_operand *operand, const hx_cpu_worker *worker,
                                  int64_t first, int64_t count, float *reals) {
    const uint16_t *stored = hx_cpu_address(worker, operand->slot);
    bool repeats = operand->period == 1;
    for (int64_t done = 0, at = first % operand->period; done < (repeats ? 1 : count); at = 0) {
        int64_t run = HX_MIN(count - done, operand->period - at);
        step->isa->integers->dequantize(reals + done, stored + at, run, &operand->coding);
        done += run;
    }
    return (hx_source_block){reals, 0, repeats};
}

static void run_wide(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const wide_step *step = state;
    float *scratch = worker->scratch;
    for (int64_t at = first * PIECE; at < end * PIECE; at += PIECE) {
        hx_block out = {scratch + 2 * PIECE, 0, 1, HX_MIN(step->out.period - at, PIECE)};
        hx_source_block x = read_piece(step, &step->in[0], worker, at, out.columns, scratch);
        if (step->operand_count == 1) {
            step->isa->floats->map_unary(step->op, step->attr, &out, &x);
        } else {
            hx_source_block y = read_piece(step, &step->in[1], worker, at, out.columns, scratch + PIECE);
            step->isa->floats->map_binary(step->op, &out, &x, &y);
        }
        step->isa->integers->quantize((uint16_t *)hx_cpu_address(worker, step->out.slot) + at, out.data, out.columns,
                                      &step->out.coding);
    }
}

/* Whether `operand` is a scalar, is full-sized, or repeats along leading axes with a period long enough to be quick. */
static bool repeats_whole(const hx_value *operand, const hx_value *result) {
    int64_t period = 1;
    for (int axis = -1; period < hx_count(operand); axis--) {
        if (hx_dim(operand, axis) != hx_dim(result, axis)) return false;
        period *= hx_dim(operand, axis);
    }
    return period == 1 || period == hx_count(result) || period >= HX_WIDEST_VECTOR / 2;
}

static bool takes_wide(const hx_node *node) {
    bool takes = hx_has_map(node->op) && hx_coding_of(node->out[0]).size == 2;
    for (int i = 0; takes && i < node->input_count; i++)
        takes = hx_coding_of(node->in[i]).size == 2 && repeats_whole(node->in[i], node->out[0]);
    return takes;
}

static void plan_wide(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *result = node->out[0];
    wide_step step = {hx_cpu_planner_isa(planner), &node->attr, node->op, node->input_count,
                      .out = {hx_cpu_write(planner, result), hx_coding_of(result), hx_count(result)}};
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *operand = node->in[i];
        step.in[i] = (wide_operand){hx_cpu_read(planner, operand), hx_coding_of(operand), hx_count(operand)};
        if (hx_count(operand) == hx_count(result)) hx_cpu_allow_in_place(planner, step.out.slot, step.in[i].slot);
    }
    HX_ADD_STEP(planner, "int16_map", run_wide, &step, .units = hx_ceil_div(hx_count(result), PIECE),
                .cycles = (double)hx_count(result), .scratch_bytes = sizeof(float[3 * PIECE]));
}

const hx_cpu_family hx_integer_wide_maps = {takes_wide, plan_wide};
