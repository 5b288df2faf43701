/* Multiplies two 8-bit activations, as in attention. A separate step first packs the second operand. Both operands are
 * read through views, so splitting them into heads needs no copy. */
#include "cpu/steps/int/product.h"
#include "cpu/strides.h"

/* A batch of matrices. `lines` is the axis that is not summed over: the left operand's rows, or the right's columns. */
typedef struct matrices {
    hx_cpu_view view;
    hx_shape batches;
    int64_t lines, depth, line_stride, depth_stride;
} matrices;

static matrices describe_matrices(const hx_value *value, hx_cpu_view view, bool depth_last) {
    int rank = hx_rank(value), line_axis = rank - (depth_last ? 2 : 1), depth_axis = rank - (depth_last ? 1 : 2);
    matrices m = {view, value->type.shape, hx_dim(value, line_axis), hx_dim(value, depth_axis)};
    m.batches.rank = rank - 2;
    m.line_stride = view.strides[line_axis];
    m.depth_stride = m.depth == 1 ? 1 : view.strides[depth_axis];
    return m;
}

static matrices find_matrices(const hx_cpu_planner *planner, const hx_value *value, bool depth_last, bool needs_rows) {
    matrices m = describe_matrices(value, hx_cpu_view_of(planner, value), depth_last);
    if (m.depth_stride == 1 || (m.line_stride == 1 && !needs_rows)) return m;
    return describe_matrices(value, hx_cpu_dense_view(value), depth_last);
}

typedef struct pack_step {
    const hx_integer_kernels *kernels;
    hx_cpu_slot in, out;
    matrices source;
    int64_t panels, panel_bytes;
} pack_step;

/* A unit is a panel. */
static void run_pack(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const pack_step *step = state;
    const matrices *m = &step->source;
    int width = step->kernels->panel_columns;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t column = unit % step->panels * width;
        int64_t offset =
            m->view.offset + hx_strides_offset(&m->batches, m->batches.rank, m->view.strides, unit / step->panels);
        hx_panel_source source = {(const uint8_t *)hx_cpu_address(worker, step->in) + offset + column * m->line_stride,
                                  m->line_stride,
                                  m->depth_stride,
                                  m->depth,
                                  (int)HX_MIN(width, m->lines - column),
                                  .is_unsigned = true};
        hx_pack_narrow_panel(step->kernels, source,
                             (uint8_t *)hx_cpu_address(worker, step->out) + unit * step->panel_bytes);
    }
}

static hx_cpu_slot add_pack_step(hx_cpu_planner *planner, const matrices *source, const hx_panel_product *product) {
    pack_step step = {product->kernels,    hx_cpu_read(planner, source->view.base), 0, *source, hx_panel_count(product),
                      product->panel_bytes};
    int64_t units = hx_shape_count(&source->batches) * step.panels;
    step.out = hx_cpu_temporary(planner, (size_t)(units * step.panel_bytes));
    HX_ADD_STEP(planner, "int8_pack", run_pack, &step, .units = units,
                .cycles = (double)(units * step.panel_bytes) / 8);
    return step.out;
}

static void fill_parts(const hx_shape *batches, matrices a, const matrices *b, const hx_panel_product *product) {
    int64_t b_strides[HX_MAX_RANK];
    hx_strides_broadcast(a.view.strides, &a.batches, batches->rank);
    hx_broadcast_strides(&b->batches, batches, b_strides);
    for (int64_t batch = 0; batch < product->part_count; batch++) {
        hx_panel_part *part = &product->parts[batch];
        part->in = a.view.offset + hx_strides_offset(batches, batches->rank, a.view.strides, batch);
        part->out_row = batch * product->rows;
        part->panel = hx_strides_offset(batches, batches->rank, b_strides, batch) * hx_panel_count(product);
    }
}

static void plan_matmul(hx_cpu_planner *planner, const hx_node *node) {
    matrices a = find_matrices(planner, node->in[0], true, true);
    matrices b = find_matrices(planner, node->in[1], node->attr.matmul.transpose_b, false);
    hx_shape batches = node->out[0]->type.shape;
    batches.rank -= 2;
    hx_panel_product product = {hx_integer_kernels_of(planner),
                                .part_count = hx_shape_count(&batches),
                                .rows = a.lines,
                                .depth = a.depth,
                                .columns = b.lines,
                                .coding = hx_coding_of(node->in[0]),
                                .in_stride = a.line_stride,
                                .blocks = 1,
                                .weight_offset = -INT8_MIN - hx_coding_of(node->in[1]).zero_point};
    product.panel_bytes = hx_narrow_panel_bytes(&product);
    if (!hx_allocate_panel_tables(planner, node, &product)) return;
    fill_parts(&batches, a, &b, &product);
    product.panels = add_pack_step(planner, &b, &product);
    product.in = hx_cpu_read(planner, a.view.base);
    hx_add_panel_product(planner, node, &product, "int8_matmul");
}

static bool takes_matmul(const hx_node *node) {
    if (node->op != HX_OP_MATMUL || node->attr.matmul.transpose_a) return false;
    if (!hx_is_u8(node->in[0]) || !hx_is_u8(node->in[1]) || !hx_is_u8(node->out[0])) return false;
    int64_t depth = hx_dim(node->in[0], -1);
    return depth <= HX_INTEGER_MAX_DEPTH &&
           hx_can_requantize((double)depth * UINT8_MAX * UINT8_MAX, hx_layer_scale(node, 0), UINT8_MAX);
}

const hx_cpu_family hx_integer_matmuls = {takes_matmul, plan_matmul};
