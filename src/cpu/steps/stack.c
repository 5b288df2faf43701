/* A concatenation whose parts give one element each in turn, as in torch.stack(parts, -1) or a complex result. Copying
 * each part by itself would store one element at a time. So a block of every part is collected, and then transposed. */
#include "cpu/kernels/f32/indexing.h"
#include "cpu/steps/f32/common.h"

#define MOST_PARTS 8
#define BLOCK_LENGTH 512 /* of each part; a unit is one block */
#define ELEMENT_BYTES 4

typedef struct stack_step {
    const hx_index_kernels *kernels;
    int64_t part_count, length;
    hx_cpu_view parts[MOST_PARTS]; /* as vectors of `length` */
    hx_cpu_slot out;
} stack_step;

static void run_stack(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const stack_step *step = state;
    for (int64_t at = first * BLOCK_LENGTH; at < end * BLOCK_LENGTH; at += BLOCK_LENGTH) {
        const int64_t count = HX_MIN(BLOCK_LENGTH, step->length - at);
        char *row = worker->scratch;
        for (int64_t i = 0; i < step->part_count; i++, row += count * ELEMENT_BYTES) {
            const int64_t stride = step->parts[i].strides[0];
            const char *from = (const char *)(hx_cpu_view_floats(worker, &step->parts[i]) + at * stride);
            step->kernels->copy_matrix(&(hx_matrix_copy){row, from, 1, count, ELEMENT_BYTES, {0, 1}, {0, stride}});
        }
        char *out = (char *)hx_cpu_address(worker, step->out) + at * step->part_count * ELEMENT_BYTES;
        step->kernels->copy_matrix(&(hx_matrix_copy){
            out, worker->scratch, count, step->part_count, ELEMENT_BYTES, {step->part_count, 1}, {1, count}});
    }
}

static bool takes_stack(const hx_node *node) {
    if (node->op != HX_OP_CONCAT || node->input_count > MOST_PARTS || hx_node_is_quantized(node)) return false;
    const hx_value *out = node->out[0];
    return hx_dtype_size(out->type.dtype) == ELEMENT_BYTES &&
           hx_shape_span(&out->type.shape, node->attr.axis, hx_rank(out)) == node->input_count;
}

/* False if a part is in the result already, or one stride cannot describe it. */
static bool describe_stack(const hx_cpu_planner *planner, const hx_node *node, stack_step *step) {
    *step = (stack_step){hx_cpu_floats(planner)->indexing, node->input_count, hx_count(node->in[0])};
    for (int i = 0; i < node->input_count; i++) {
        const hx_value *part = node->in[i];
        step->parts[i] = hx_cpu_view_of(planner, part);
        if (hx_cpu_is_inside(planner, part, node->out[0]) ||
            !hx_strides_reshape(step->parts[i].strides, &part->type.shape, &HX_SHAPE(step->length)))
            return false;
    }
    return true;
}

static bool suits_stack(const hx_cpu_planner *planner, const hx_node *node) {
    stack_step step;
    return describe_stack(planner, node, &step);
}

static void plan_stack(hx_cpu_planner *planner, const hx_node *node) {
    stack_step step;
    describe_stack(planner, node, &step);
    for (int i = 0; i < node->input_count; i++) hx_cpu_read_view(planner, &step.parts[i]);
    step.out = hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(planner, "transpose", run_stack, &step, .units = hx_ceil_div(step.length, BLOCK_LENGTH),
                .cycles = (double)hx_count(node->out[0]) / 2,
                .scratch_bytes = (size_t)step.part_count * BLOCK_LENGTH * ELEMENT_BYTES);
}

const hx_cpu_family hx_stacks = {takes_stack, plan_stack, suits_stack};
