/* Strided copies of any element type. Concatenations and pads are planned as such copies. */
#include <string.h>

#include "cpu/steps/f32/common.h"

#define BLOCK_BYTES 16384
#define TRANSPOSED_COLUMNS 64

typedef struct copy_step {
    const hx_float_kernels *kernels;
    hx_shape shape;
    hx_cpu_view from, to;
    size_t element_size;
    hx_tiling tiling;
    unsigned char filler[sizeof(double)]; /* the constant to write if `from` has no slot */
} copy_step;

static inline void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                                 size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, size);
}

static void copy_row(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count, int64_t size) {
    if (to_step == size && from_step == size) {
        memcpy(to, from, count * size);
        return;
    }
    switch (size) {
    case 1: copy_elements(to, to_step, from, from_step, count, 1); break;
    case 2: copy_elements(to, to_step, from, from_step, count, 2); break;
    case 4: copy_elements(to, to_step, from, from_step, count, 4); break;
    default: copy_elements(to, to_step, from, from_step, count, 8);
    }
}

static void copy_block(const copy_step *step, char *to, const char *from, int64_t rows, int64_t columns) {
    const int64_t *in = step->from.strides + step->shape.rank - 2, *out = step->to.strides + step->shape.rank - 2;
    int64_t size = (int64_t)step->element_size;
    if (size == sizeof(float) && out[1] == 1) {
        hx_block block = {(float *)to, out[0], rows, columns};
        if (in[1] == 0 || in[1] == 1) {
            step->kernels->copy(&block, &(hx_source_block){(const float *)from, in[0], in[1] == 0});
            return;
        }
        if (in[0] == 1) {
            step->kernels->transpose(&block, &(hx_source_block){(const float *)from, in[1]});
            return;
        }
    }
    for (int64_t row = 0; row < rows; row++) {
        copy_row(to + row * out[0] * size, out[1] * size, from + row * in[0] * size, in[1] * size, columns, size);
    }
}

static void run_copy(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const copy_step *step = state;
    const hx_shape *shape = &step->shape;
    const char *from = step->from.slot ? hx_cpu_address(worker, step->from.slot) : (const void *)step->filler;
    char *to = hx_cpu_address(worker, step->to.slot);
    int64_t size = (int64_t)step->element_size;
    for (int64_t unit = first; unit < end; unit++) {
        hx_tile tile = hx_tiling_at(&step->tiling, shape, unit);
        int64_t to_offset = step->to.offset + hx_strides_offset(shape, shape->rank, step->to.strides, tile.index);
        int64_t from_offset = step->from.offset + hx_strides_offset(shape, shape->rank, step->from.strides, tile.index);
        copy_block(step, to + to_offset * size, from + from_offset * size, tile.rows, tile.columns);
    }
}

static void swap_entries(int64_t *entries, int a, int b) {
    int64_t kept = entries[a];
    entries[a] = entries[b];
    entries[b] = kept;
}

/* If the source is contiguous along an outer axis, swaps that axis to second-last, for the transpose kernel. */
static bool arrange_transpose(copy_step *step) {
    int last = step->shape.rank - 1;
    if (step->from.strides[last] == 0 || step->from.strides[last] == 1) return false;
    for (int axis = 0; axis < last; axis++) {
        if (step->from.strides[axis] != 1) continue;
        swap_entries(step->shape.dims, axis, last - 1);
        swap_entries(step->from.strides, axis, last - 1);
        swap_entries(step->to.strides, axis, last - 1);
        return true;
    }
    return false;
}

static void add_copy_step(hx_cpu_planner *planner, copy_step *step) {
    step->kernels = hx_cpu_floats(planner);
    hx_strides_collapse(&step->shape, (int64_t *[]){step->from.strides, step->to.strides}, 2);
    bool transposes = arrange_transpose(step);
    int rank = step->shape.rank;
    int64_t rows = step->shape.dims[rank - 2], columns = step->shape.dims[rank - 1];
    int64_t elements = BLOCK_BYTES / (int64_t)step->element_size, lanes = step->kernels->lanes;
    step->tiling.columns = HX_MIN(columns, transposes && rows >= lanes ? TRANSPOSED_COLUMNS : elements);
    step->tiling.rows = (int64_t)hx_round_up(elements / step->tiling.columns, transposes ? lanes : 1);
    HX_ADD_STEP(planner, transposes ? "transpose" : "copy", run_copy, step,
                .units = hx_tiling_count(&step->tiling, &step->shape),
                .cycles = (double)hx_shape_count(&step->shape) * (transposes ? 0.5 : (double)step->element_size / 16));
}

void hx_cpu_add_copy(hx_cpu_planner *planner, hx_shape shape, size_t element_size, hx_cpu_view from, hx_cpu_view to) {
    add_copy_step(planner, &(copy_step){.shape = shape, .from = from, .to = to, .element_size = element_size});
}

/* Copies `part` into `whole`, with its first element at `offset`. */
static void copy_part(hx_cpu_planner *planner, const hx_value *part, const hx_value *whole, int64_t offset) {
    hx_cpu_view from = hx_cpu_view_of(planner, part), to = hx_cpu_dense_view(whole);
    hx_cpu_read_view(planner, &from);
    to.slot = hx_cpu_write(planner, whole);
    to.offset = offset;
    hx_cpu_add_copy(planner, part->type.shape, hx_dtype_size(whole->type.dtype), from, to);
}

static void plan_concat(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *whole = node->out[0];
    int64_t offset = 0, stride = hx_cpu_dense_view(whole).strides[node->attr.axis];
    for (int i = 0; i < node->input_count; i++) {
        if (!hx_cpu_is_inside(planner, node->in[i], whole)) copy_part(planner, node->in[i], whole, offset);
        offset += hx_dim(node->in[i], node->attr.axis) * stride;
    }
}

static void fill_border(hx_cpu_planner *planner, const hx_node *node, hx_shape shape, int64_t offset) {
    const hx_type *type = &node->out[0]->type;
    if (hx_shape_count(&shape) == 0) return;
    copy_step step = {
        .shape = shape, .to = hx_cpu_dense_view(node->out[0]), .element_size = hx_dtype_size(type->dtype)};
    step.to.slot = hx_cpu_write(planner, node->out[0]);
    step.to.offset = offset;
    if (type->quant)
        hx_quantize_data(&(hx_type){type->dtype, HX_SCALAR_SHAPE, type->quant}, &(float){(float)node->attr.pad.value},
                         step.filler);
    else
        hx_store_real(type->dtype, step.filler, 0, node->attr.pad.value);
    add_copy_step(planner, &step);
}

static void plan_pad(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_view whole = hx_cpu_dense_view(node->out[0]);
    hx_shape rest = node->out[0]->type.shape; /* the shape without the borders of the axes handled so far */
    int64_t offset = 0;
    for (int axis = 0; axis < rest.rank; axis++) {
        int64_t length = hx_dim(node->in[0], axis);
        rest.dims[axis] = node->attr.pad.before[axis];
        fill_border(planner, node, rest, offset);
        offset += rest.dims[axis] * whole.strides[axis];
        rest.dims[axis] = node->attr.pad.after[axis];
        fill_border(planner, node, rest, offset + length * whole.strides[axis]);
        rest.dims[axis] = length;
    }
    copy_part(planner, node->in[0], node->out[0], offset);
}

/* Reflect and edge padding. Each axis copies its borders from the result so far, which fills the corners too. */
static void plan_repeating_pad(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *out = node->out[0];
    const int64_t *before = node->attr.pad.before, *after = node->attr.pad.after;
    hx_cpu_view filled = hx_cpu_dense_view(out);
    hx_shape shape = node->in[0]->type.shape;
    for (int axis = 0; axis < shape.rank; axis++) filled.offset += before[axis] * filled.strides[axis];
    copy_part(planner, node->in[0], out, filled.offset);
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t length = shape.dims[axis], stride = filled.strides[axis];
        int64_t step = node->attr.pad.mode == HX_PAD_REFLECT ? -stride : 0;
        for (int is_after = 0; is_after < 2; is_after++) {
            shape.dims[axis] = is_after ? after[axis] : before[axis];
            if (shape.dims[axis] == 0) continue;
            filled.slot = hx_cpu_write(planner, out);
            hx_cpu_view from = filled, to = filled;
            from.strides[axis] = step;
            from.offset += is_after ? (length - 1) * stride + step : -before[axis] * step;
            to.offset += (is_after ? length : -before[axis]) * stride;
            hx_cpu_add_copy(planner, shape, hx_dtype_size(out->type.dtype), from, to);
        }
        shape.dims[axis] = hx_dim(out, axis);
        filled.offset -= before[axis] * stride;
    }
}

static bool takes_movement(const hx_node *node) {
    return (node->op == HX_OP_CONCAT || node->op == HX_OP_PAD) && hx_cpu_only_moves(node);
}

static void plan_movement(hx_cpu_planner *planner, const hx_node *node) {
    if (node->op == HX_OP_CONCAT)
        plan_concat(planner, node);
    else
        (node->attr.pad.mode == HX_PAD_CONSTANT ? plan_pad : plan_repeating_pad)(planner, node);
}

const hx_cpu_family hx_movement = {takes_movement, plan_movement};
