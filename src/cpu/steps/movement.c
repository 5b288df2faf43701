/* Strided copies of any element type. Concatenations, pads and moves of pixel blocks are planned as such copies. */
#include <string.h>

#include "cpu/kernels/f32/indexing.h"
#include "cpu/steps/f32/common.h"

#define BLOCK_BYTES 16384
#define TRANSPOSED_COLUMNS 64
#define FEWEST_PLANES 3
#define FEWEST_PLANE_BYTES 4096
#define FEWEST_TILE_ELEMENTS 48

typedef struct copy_step {
    const hx_index_kernels *kernels;
    hx_shape shape;
    hx_cpu_view from, to;
    size_t element_size;
    int64_t tile[HX_MAX_RANK];
    int64_t tiles;
    unsigned char filler[sizeof(double)]; /* the constant to write if `from` has no slot */
} copy_step;

/* The tiles are visited in row-major order, so only the first needs divisions to find. */
static void copy_tiles(const copy_step *step, const hx_cpu_worker *worker, int64_t first, int64_t end,
                       int64_t from_shift, int64_t to_shift) {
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
        int64_t to_offset = step->to.offset + to_shift, from_offset = step->from.offset + from_shift;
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

static void run_copy(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    copy_tiles(state, worker, first, end, 0, 0);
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

/* Returns whether the copy is a transpose. */
static bool cut_into_tiles(const hx_cpu_planner *planner, copy_step *step) {
    step->kernels = hx_cpu_floats(planner)->indexing;
    hx_strides_collapse(&step->shape, (int64_t *[]){step->from.strides, step->to.strides}, 2);
    bool transposes = arrange_tiles(step);
    int last = step->shape.rank - 1;
    int64_t *tile = step->tile, *dims = step->shape.dims, size = (int64_t)step->element_size;
    int64_t elements = BLOCK_BYTES / size, side = HX_ALIGNMENT / size;
    tile[last] =
        HX_MIN(dims[last], transposes ? HX_MAX(elements / dims[last - 1] / side * side, TRANSPOSED_COLUMNS) : elements);
    tile[last - 1] = (int64_t)hx_round_up(elements / tile[last], transposes ? side : 1);
    step->tiles = 1;
    for (int axis = 0; axis <= last; axis++) {
        if (axis < last - 1) tile[axis] = 1;
        step->tiles *= hx_ceil_div(dims[axis], tile[axis]);
    }
    return transposes;
}

static void add_copy_step(hx_cpu_planner *planner, copy_step *step) {
    const bool transposes = cut_into_tiles(planner, step);
    const int last = step->shape.rank - 1;
    /* Each row costs about as much as a cache line, however short it is, as in a pad's left and right borders. */
    double cycles_each = (double)step->element_size / 16 + (step->from.strides[last] == 1 ? 0 : 0.25) +
                         (transposes ? 0 : 6 / (double)step->shape.dims[last]);
    HX_ADD_STEP(planner, transposes ? "transpose" : "copy", run_copy, step, .units = step->tiles,
                .cycles = (double)hx_shape_count(&step->shape) * cycles_each);
}

void hx_cpu_add_copy(hx_cpu_planner *planner, hx_shape shape, size_t element_size, hx_cpu_view from, hx_cpu_view to) {
    add_copy_step(planner, &(copy_step){.shape = shape, .from = from, .to = to, .element_size = element_size});
}

/* The copy of `part` into `whole`, with its first element at `offset`. Its reads and writes are declared. */
static copy_step part_copy(hx_cpu_planner *planner, const hx_value *part, const hx_value *whole, int64_t offset) {
    copy_step step = {.shape = part->type.shape,
                      .from = hx_cpu_view_of(planner, part),
                      .to = hx_cpu_dense_view(whole),
                      .element_size = hx_dtype_size(whole->type.dtype)};
    hx_cpu_read_view(planner, &step.from);
    step.to.slot = hx_cpu_write(planner, whole);
    step.to.offset = offset;
    return step;
}

static void plan_concat(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *whole = node->out[0];
    int64_t offset = 0, stride = hx_cpu_dense_view(whole).strides[node->attr.axis];
    for (int i = 0; i < node->input_count; i++) {
        if (!hx_cpu_is_inside(planner, node->in[i], whole)) {
            copy_step step = part_copy(planner, node->in[i], whole, offset);
            add_copy_step(planner, &step);
        }
        offset += hx_dim(node->in[i], node->attr.axis) * stride;
    }
}

/* A pad is a copy of the operand, and one for each border. If an outer axis is not padded, as the channels are not in
 * PyTorch's layout, they form one step whose unit is a plane along that axis. Then the borders are written while the
 * plane is in that thread's cache. */
typedef struct pad_part {
    copy_step copy;
    int64_t from_stride, to_stride; /* between planes */
} pad_part;

typedef struct pad_step {
    int axis; /* or -1 if each copy is a step */
    int count;
    pad_part *parts;
} pad_step;

static void run_pad(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const pad_step *step = state;
    for (int64_t plane = first; plane < end; plane++) {
        for (const pad_part *part = step->parts; part < step->parts + step->count; part++)
            copy_tiles(&part->copy, worker, 0, part->copy.tiles, plane * part->from_stride, plane * part->to_stride);
    }
}

static void add_pad_part(hx_cpu_planner *planner, pad_step *pad, copy_step *copy) {
    if (hx_shape_count(&copy->shape) == 0) return;
    hx_cpu_touch_slot(planner, copy->to.slot);
    if (pad->axis < 0) {
        add_copy_step(planner, copy);
        return;
    }
    pad_part *part = &pad->parts[pad->count++];
    *part = (pad_part){*copy, copy->from.strides[pad->axis], copy->to.strides[pad->axis]};
    part->copy.shape.dims[pad->axis] = 1;
    cut_into_tiles(planner, &part->copy);
}

/* Each axis gets its borders along all of the result so far, which fills the corners too. */
static void add_borders(hx_cpu_planner *planner, const hx_node *node, pad_step *pad, copy_step filled) {
    const hx_type *type = &node->out[0]->type;
    const int64_t *before = node->attr.pad.before, *after = node->attr.pad.after;
    if (type->quant)
        hx_quantize_data(&(hx_type){type->dtype, HX_SCALAR_SHAPE, type->quant}, &(float){(float)node->attr.pad.value},
                         filled.filler);
    else
        hx_store_real(type->dtype, filled.filler, 0, node->attr.pad.value);
    for (int axis = filled.shape.rank - 1; axis >= 0; axis--) {
        int64_t length = filled.shape.dims[axis], stride = filled.to.strides[axis];
        int64_t step = node->attr.pad.mode == HX_PAD_REFLECT ? -stride : 0;
        for (int is_after = 0; is_after < 2; is_after++) {
            copy_step border = filled;
            border.shape.dims[axis] = is_after ? after[axis] : before[axis];
            border.from = filled.to;
            border.from.strides[axis] = step;
            border.from.offset += is_after ? (length - 1) * stride + step : -before[axis] * step;
            if (node->attr.pad.mode == HX_PAD_CONSTANT) border.from = (hx_cpu_view){0};
            border.to.offset += (is_after ? length : -before[axis]) * stride;
            add_pad_part(planner, pad, &border);
        }
        filled.shape.dims[axis] = type->shape.dims[axis];
        filled.to.offset -= before[axis] * stride;
    }
}

static int plane_axis(const hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    const hx_cpu_view view = hx_cpu_view_of(planner, in);
    for (int axis = 0; axis < hx_rank(out) && hx_dim(in, axis) == hx_dim(out, axis); axis++) {
        if (hx_dim(out, axis) < FEWEST_PLANES) continue;
        return view.strides[axis] != 1 && (int64_t)hx_bytes(out) / hx_dim(out, axis) >= FEWEST_PLANE_BYTES ? axis : -1;
    }
    return -1;
}

static void plan_pad(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *out = node->out[0];
    pad_step pad = {plane_axis(planner, node)};
    if (pad.axis >= 0) pad.parts = hx_cpu_plan_memory(planner, 2 * (size_t)hx_rank(out) + 1, sizeof *pad.parts);
    if (pad.axis >= 0 && !pad.parts) return;
    copy_step inside = part_copy(planner, node->in[0], out, 0);
    for (int axis = 0; axis < hx_rank(out); axis++)
        inside.to.offset += node->attr.pad.before[axis] * inside.to.strides[axis];
    const copy_step filled = inside;
    add_pad_part(planner, &pad, &inside);
    add_borders(planner, node, &pad, filled);
    if (pad.axis >= 0)
        HX_ADD_STEP(planner, "copy", run_pad, &pad, .units = hx_dim(out, pad.axis),
                    .cycles = (double)hx_bytes(out) / 12);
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
    return (node->op == HX_OP_CONCAT || node->op == HX_OP_PAD || moves_blocks(node)) && hx_only_moves(node);
}

static void plan_movement(hx_cpu_planner *planner, const hx_node *node) {
    if (node->op == HX_OP_CONCAT)
        plan_concat(planner, node);
    else if (moves_blocks(node))
        plan_blocks(planner, node);
    else
        plan_pad(planner, node);
}

const hx_cpu_family hx_movement = {takes_movement, plan_movement};
