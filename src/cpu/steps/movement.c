/* Strided copies of any element type. Concatenations, pads and moves of pixel blocks are planned as such copies. */
#include <string.h>

#include "cpu/kernels/f32/indexing.h"
#include "cpu/steps/f32/common.h"

#define BLOCK_BYTES 16384
#define TRANSPOSED_COLUMNS 64
#define FEWEST_TILE_ELEMENTS 48

typedef struct copy_step {
    const hx_index_kernels *kernels;
    hx_shape shape;
    hx_cpu_view from, to;
    size_t element_size;
    int64_t tile[HX_MAX_RANK];
    unsigned char filler[sizeof(double)]; /* the constant to write if `from` has no slot */
} copy_step;

/* The tiles are visited in row-major order, so only the first needs divisions to find. */
static void run_copy(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const copy_step *step = state;
    const int last = step->shape.rank - 1;
    const int64_t size = (int64_t)step->element_size, *dims = step->shape.dims;
    const int64_t *in = step->from.strides, *out = step->to.strides;
    const char *from = step->from.slot ? hx_cpu_address(worker, step->from.slot) : (const void *)step->filler;
    char *to = hx_cpu_address(worker, step->to.slot);
    int64_t at[HX_MAX_RANK] = {0}, rest = first;
    for (int axis = last; rest > 0; axis--) {
        int64_t tiles = hx_ceil_div(dims[axis], step->tile[axis]);
        at[axis] = rest % tiles * step->tile[axis];
        rest /= tiles;
    }
    hx_matrix_copy copy = {
        .size = size, .to_steps = {out[last - 1], out[last]}, .from_steps = {in[last - 1], in[last]}};
    for (int64_t unit = first; unit < end; unit++) {
        int64_t to_offset = step->to.offset, from_offset = step->from.offset;
        for (int axis = 0; axis <= last; axis++) {
            to_offset += at[axis] * out[axis];
            from_offset += at[axis] * in[axis];
        }
        copy.to = to + to_offset * size;
        copy.from = from + from_offset * size;
        copy.rows = HX_MIN(step->tile[last - 1], dims[last - 1] - at[last - 1]);
        copy.columns = HX_MIN(step->tile[last], dims[last] - at[last]);
        step->kernels->copy_matrix(&copy);
        for (int axis = last; axis >= 0 && (at[axis] += step->tile[axis]) >= dims[axis]; axis--) at[axis] = 0;
    }
}

/* Makes `axis` the second-last, and keeps the order of the others. */
static void use_as_rows(copy_step *step, int axis) {
    int64_t *lists[] = {step->shape.dims, step->from.strides, step->to.strides};
    for (size_t i = 0; i < HX_COUNT(lists); i++) {
        int64_t moved = lists[i][axis];
        memmove(lists[i] + axis, lists[i] + axis + 1, (size_t)(step->shape.rank - 2 - axis) * sizeof moved);
        lists[i][step->shape.rank - 2] = moved;
    }
}

/* Chooses the axis that forms a tile with the last one. That is the source's contiguous axis if the last is not, and
 * then the copy is a transpose. But a tile must be large enough to pay for its call. */
static bool arrange_tiles(copy_step *step) {
    const int last = step->shape.rank - 1;
    const int64_t *dims = step->shape.dims, *strides = step->from.strides;
    int rows = last - 1;
    for (int axis = 0; axis < last && (strides[last] > 1 || strides[last] < -1); axis++) {
        if (strides[axis] == 1) rows = axis;
    }
    for (int axis = last - 1; axis >= 0 && dims[rows] * dims[last] < FEWEST_TILE_ELEMENTS; axis--) {
        if (dims[axis] > dims[rows]) rows = axis;
    }
    use_as_rows(step, rows);
    return strides[last - 1] == 1 && (strides[last] > 1 || strides[last] < -1);
}

static void add_copy_step(hx_cpu_planner *planner, copy_step *step) {
    step->kernels = hx_cpu_floats(planner)->indexing;
    hx_strides_collapse(&step->shape, (int64_t *[]){step->from.strides, step->to.strides}, 2);
    bool transposes = arrange_tiles(step);
    int last = step->shape.rank - 1;
    int64_t *tile = step->tile, *dims = step->shape.dims, size = (int64_t)step->element_size, units = 1;
    int64_t elements = BLOCK_BYTES / size, side = HX_ALIGNMENT / size;
    tile[last] =
        HX_MIN(dims[last], transposes ? HX_MAX(elements / dims[last - 1] / side * side, TRANSPOSED_COLUMNS) : elements);
    tile[last - 1] = (int64_t)hx_round_up(elements / tile[last], transposes ? side : 1);
    for (int axis = 0; axis <= last; axis++) {
        if (axis < last - 1) tile[axis] = 1;
        units *= hx_ceil_div(dims[axis], tile[axis]);
    }
    double cycles_each = (double)size / 16 + (step->from.strides[last] == 1 ? 1 / (double)dims[last] : 0.25);
    HX_ADD_STEP(planner, transposes ? "transpose" : "copy", run_copy, step, .units = units,
                .cycles = (double)hx_shape_count(&step->shape) * cycles_each);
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

/* Both ops swap axes 2 and 3 of [images, blocks down, blocks across, a block's height, its width, channels]. */
static void plan_blocks(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    bool to_depth = node->op == HX_OP_SPACE_TO_DEPTH;
    const hx_value *deep = to_depth ? out : in;
    const int64_t *block = node->attr.blocks.size, across = hx_dim(deep, 2), channels = hx_dim(to_depth ? in : out, 3);
    hx_shape shapes[2] = {HX_SHAPE(hx_dim(deep, 0), hx_dim(deep, 1), across, block[0], block[1], channels),
                          HX_SHAPE(hx_dim(deep, 0), hx_dim(deep, 1), block[0], across, block[1], channels)};
    hx_cpu_view from = hx_cpu_view_of(planner, in), to = {.slot = hx_cpu_write(planner, out)};
    hx_strides_reshape(from.strides, &in->type.shape, &shapes[to_depth]); /* it only splits axes, so it succeeds */
    int64_t third = from.strides[2];
    from.strides[2] = from.strides[3];
    from.strides[3] = third;
    hx_shape_strides(&shapes[!to_depth], to.strides);
    hx_cpu_read_view(planner, &from);
    hx_cpu_add_copy(planner, shapes[!to_depth], hx_dtype_size(out->type.dtype), from, to);
}

static bool moves_blocks(const hx_node *node) {
    return node->op == HX_OP_SPACE_TO_DEPTH || node->op == HX_OP_DEPTH_TO_SPACE;
}

static bool takes_movement(const hx_node *node) {
    return (node->op == HX_OP_CONCAT || node->op == HX_OP_PAD || moves_blocks(node)) && hx_cpu_only_moves(node);
}

static void plan_movement(hx_cpu_planner *planner, const hx_node *node) {
    if (node->op == HX_OP_CONCAT)
        plan_concat(planner, node);
    else if (moves_blocks(node))
        plan_blocks(planner, node);
    else
        (node->attr.pad.mode == HX_PAD_CONSTANT ? plan_pad : plan_repeating_pad)(planner, node);
}

const hx_cpu_family hx_movement = {takes_movement, plan_movement};
