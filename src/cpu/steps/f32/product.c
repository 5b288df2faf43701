/* Describes LINEAR, MATMUL and CONV nodes as instances of hx_cpu_gemm. */
#include "cpu/steps/f32/gemm.h"
#include "ir/constant.h"

/* Sets how the left matrix is read, from its two strides. False if neither its rows nor its columns are contiguous. */
static bool set_left(hx_cpu_gemm *gemm, int64_t row_stride, int64_t depth_stride) {
    bool has_rows = depth_stride == 1 || gemm->panels.depth == 1;
    gemm->left_kind = has_rows ? HX_LEFT_ROWS : HX_LEFT_TRANSPOSED;
    gemm->left_stride = has_rows ? row_stride : depth_stride;
    return has_rows || row_stride == 1;
}

static bool set_right(hx_cpu_gemm *gemm, int64_t depth_stride, int64_t column_stride) {
    hx_cpu_panels *panels = &gemm->panels;
    panels->depth_stride = panels->depth == 1 ? 1 : depth_stride;
    panels->column_stride = panels->columns == 1 ? 1 : column_stride;
    return panels->depth_stride == 1 || panels->column_stride == 1;
}

/* Uses x as the left matrix, with all axes but the last flattened into rows. */
static void describe_flat_left(const hx_cpu_planner *planner, const hx_value *x, hx_cpu_gemm *gemm) {
    hx_shape matrix = HX_SHAPE(gemm->rows, gemm->panels.depth);
    gemm->left = hx_cpu_view_of(planner, x);
    int64_t *strides = gemm->left.strides;
    if (hx_strides_reshape(strides, &x->type.shape, &matrix) && set_left(gemm, strides[0], strides[1])) return;
    gemm->left = hx_cpu_dense_view(x);
    set_left(gemm, gemm->panels.depth, 1);
}

/* Describes a linear layer or convolution, whose weight has one row for each output channel. */
static void describe_layer(const hx_node *node, int64_t groups, hx_cpu_gemm *gemm) {
    const hx_value *weight = node->in[1];
    hx_cpu_panels *panels = &gemm->panels;
    gemm->rows = hx_count(node->out[0]) / hx_dim(weight, 0);
    gemm->batch = HX_SHAPE(groups);
    gemm->is_grouped = true;
    panels->columns = hx_dim(weight, 0) / groups;
    panels->depth = hx_count(weight) / hx_dim(weight, 0);
    panels->matrices = groups;
    panels->dtype = hx_held_dtype(weight);
    panels->matrix_stride = panels->columns * panels->depth;
    gemm->right = (hx_cpu_view){.base = weight, .strides = {panels->matrix_stride}};
    set_right(gemm, 1, panels->depth);
    gemm->is_packed = hx_is_constant(weight);
    if (node->input_count > 2) gemm->bias.base = node->in[2];
}

static void describe_conv(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm) {
    describe_layer(node, node->attr.window.groups, gemm);
    gemm->window = hx_cpu_window_of(node);
    hx_cpu_view image = hx_cpu_view_of(planner, node->in[0]);
    if (node->attr.window.groups == 1 && hx_cpu_window_is_pointwise(&gemm->window)) {
        describe_flat_left(planner, node->in[0], gemm);
    } else if (hx_cpu_describe_lines(&gemm->window, &image, hx_rank(node->in[0]), HX_MOST_LINE_PIXELS, &gemm->lines)) {
        gemm->left_kind = HX_LEFT_LINES;
        gemm->left = image;
    } else {
        gemm->left_kind = HX_LEFT_PATCHES;
        gemm->left = (hx_cpu_view){.base = node->in[0], .strides = {gemm->window.group_channels}};
    }
}

/* Describes one operand of a MATMUL: as a strided view if `set_side` accepts the strides, and else as dense data. */
static hx_cpu_view describe_side(const hx_cpu_planner *planner, const hx_value *operand, bool is_transposed,
                                 bool (*set_side)(hx_cpu_gemm *, int64_t, int64_t), hx_cpu_gemm *gemm) {
    int down = hx_rank(operand) - (is_transposed ? 1 : 2), across = hx_rank(operand) - (is_transposed ? 2 : 1);
    hx_cpu_view view = hx_cpu_view_of(planner, operand);
    if (!set_side(gemm, view.strides[down], view.strides[across])) {
        view = hx_cpu_dense_view(operand);
        set_side(gemm, view.strides[down], view.strides[across]);
    }
    hx_strides_broadcast(view.strides, &operand->type.shape, gemm->batch.rank + 2);
    return view;
}

static void describe_matmul(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm) {
    const hx_value *left = node->in[0], *right = node->in[1], *out = node->out[0];
    bool left_is_transposed = node->attr.matmul.transpose_a;
    hx_cpu_panels *panels = &gemm->panels;
    panels->depth = hx_dim(left, left_is_transposed ? -2 : -1);
    panels->columns = hx_dim(out, -1);
    panels->matrices = 1;
    gemm->rows = hx_dim(out, -2);
    gemm->batch = out->type.shape;
    gemm->batch.rank -= 2;
    gemm->right = describe_side(planner, right, node->attr.matmul.transpose_b, set_right, gemm);

    bool has_one_right = hx_count(right) == panels->depth * panels->columns;
    gemm->is_packed = has_one_right && hx_is_constant(right);
    if (has_one_right && !left_is_transposed) {
        gemm->rows = hx_count(out) / panels->columns;
        gemm->batch = HX_SHAPE(1);
        describe_flat_left(planner, left, gemm);
    } else {
        gemm->left = describe_side(planner, left, left_is_transposed, set_left, gemm);
    }
}

bool hx_cpu_describe_gemm(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm) {
    if (node->op != HX_OP_LINEAR && node->op != HX_OP_CONV && node->op != HX_OP_MATMUL) return false;
    if (!hx_cpu_is_float_node(node)) return false;
    *gemm = (hx_cpu_gemm){.node = node, .panels = {.kernels = hx_cpu_floats(planner)}};
    if (node->op == HX_OP_CONV) describe_conv(planner, node, gemm);
    if (node->op == HX_OP_MATMUL) describe_matmul(planner, node, gemm);
    if (node->op == HX_OP_LINEAR) {
        describe_layer(node, 1, gemm);
        describe_flat_left(planner, node->in[0], gemm);
    }
    if (node->op != HX_OP_CONV && hx_cpu_maps_weights(planner)) gemm->is_packed = false;
    gemm->panels.width = hx_cpu_panel_width(gemm->panels.kernels, gemm->panels.columns);
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_WITH_ADDEND_AND_BOUNDS, &gemm->epilogue);
    hx_cpu_choose_blocks(gemm);
    return true;
}

void hx_cpu_take_gemm(hx_cpu_planner *planner, hx_cpu_gemm *gemm, bool is_written) {
    hx_cpu_absorb(planner, gemm->node);
    if (gemm->is_packed) {
        gemm->right.slot = hx_cpu_pack_constant(planner, &gemm->panels, gemm->right.base);
        gemm->right.strides[0] = gemm->panels.matrices > 1 ? hx_cpu_packed_floats(&gemm->panels) : 0;
    } else {
        hx_cpu_read_view(planner, &gemm->right);
    }
    hx_cpu_take_epilogue(planner, &gemm->epilogue, is_written);
    hx_cpu_read_view(planner, &gemm->left);
    hx_cpu_read_view(planner, &gemm->gate);
    hx_cpu_read_view(planner, &gemm->bias);
    if (gemm->left_kind == HX_LEFT_LINES) hx_cpu_make_line_offsets(planner, &gemm->window, &gemm->lines);
}

/* Squeeze-and-excite: fuses a multiply by per-channel factors into the next layer, which scales rows as it reads
 * them. */
static bool describe_gated(const hx_cpu_planner *planner, const hx_node *node, hx_cpu_gemm *gemm) {
    const hx_value *gated = node->out[0];
    const hx_node *layer = hx_cpu_only_user(planner, gated);
    if (node->op != HX_OP_MUL || !layer || layer->op == HX_OP_MATMUL || layer->in[0] != gated) return false;
    if (!hx_cpu_describe_gemm(planner, layer, gemm) || gemm->left_kind != HX_LEFT_ROWS) return false;
    int which = hx_count(node->in[0]) == hx_count(gated) ? 0 : 1;
    const hx_value *x = node->in[which], *gate = node->in[1 - which];
    int64_t depth = gemm->panels.depth;
    if (hx_count(x) != hx_count(gated) || hx_rank(gate) == 0 || hx_count(gate) != depth || hx_dim(gate, -1) != depth)
        return false;
    describe_flat_left(planner, x, gemm);
    gemm->gate.base = gate;
    hx_cpu_choose_blocks(gemm);
    return true;
}

static bool suits_product(const hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_gemm gemm;
    return hx_cpu_describe_gemm(planner, node, &gemm) || describe_gated(planner, node, &gemm);
}

static void plan_product(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_gemm gemm;
    if (!hx_cpu_describe_gemm(planner, node, &gemm)) describe_gated(planner, node, &gemm);
    /* A recurrent layer reads one weight in step after step. If that does not quite fit the cache, it helps to start
     * where the last step ended. */
    gemm.runs_backward = gemm.is_packed && hx_cpu_count_use(planner, gemm.right.base) % 2;
    hx_cpu_take_gemm(planner, &gemm, true);
    hx_cpu_add_gemm_step(planner, &gemm);
}

const hx_cpu_family hx_float_product = {hx_cpu_is_float_node, plan_product, suits_product};
