/* Batches of tiny products, dot products, and products of integers or float64, with both operands read in place. A unit
 * is one product, or one of its rows if the products are few. */
#include "cpu/kernels/f32/small.h"
#include "cpu/steps/f32/common.h"

#define MOST_TINY_VECTORS 128 /* multiply-adds of vectors in a product that counts as tiny */
#define FEWEST_PRODUCTS 8
#define FEWEST_CALL_UNITS 32

typedef struct small_step {
    const hx_float_kernels *kernels;
    hx_small_products products;
    hx_shape batch;
    hx_cpu_view left, right;
    hx_cpu_slot out;
} small_step;

static void run_small(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const small_step *step = state;
    hx_small_products p = step->products;
    const int64_t size = (int64_t)hx_dtype_size(p.dtype), line = step->batch.dims[step->batch.rank - 1];
    for (int64_t unit = first; unit < end; unit += p.count) {
        p.count = HX_MIN(line - unit % line, end - unit);
        const int64_t left = hx_strides_offset(&step->batch, step->batch.rank, step->left.strides, unit);
        const int64_t right = hx_strides_offset(&step->batch, step->batch.rank, step->right.strides, unit);
        p.left.data = (const char *)hx_cpu_address(worker, step->left.slot) + (step->left.offset + left) * size;
        p.right.data = (const char *)hx_cpu_address(worker, step->right.slot) + (step->right.offset + right) * size;
        p.out = (char *)hx_cpu_address(worker, step->out) + unit * p.rows * p.columns * size;
        hx_small_products joined = p; /* single rows that share their right matrix are one product */
        if (p.rows == 1 && p.right.matrix_stride == 0)
            joined.count = 1, joined.rows = p.count, joined.left.row_stride = p.left.matrix_stride;
        step->kernels->multiply_small(&joined);
    }
}

static hx_small_matrices matrices_of(hx_cpu_view *view, const hx_value *operand, bool is_transposed, int rank) {
    hx_strides_broadcast(view->strides, &operand->type.shape, rank);
    return (hx_small_matrices){NULL, 0, view->strides[rank - (is_transposed ? 1 : 2)],
                               view->strides[rank - (is_transposed ? 2 : 1)]};
}

/* False if the kernel cannot take the strides of these views. */
static bool describe_views(const hx_node *node, hx_cpu_view left, hx_cpu_view right, small_step *step) {
    const hx_value *out = node->out[0];
    hx_small_products *p = &step->products;
    p->left = matrices_of(&left, node->in[0], node->attr.matmul.transpose_a, hx_rank(out));
    p->right = matrices_of(&right, node->in[1], node->attr.matmul.transpose_b, hx_rank(out));
    step->left = left, step->right = right;
    p->takes_dots = p->left.column_stride == 1 && p->right.row_stride == 1;
    return p->takes_dots || p->right.column_stride == 1 || p->columns == 1 || p->dtype != HX_F32;
}

static bool describe_small(const hx_cpu_planner *planner, const hx_node *node, small_step *step) {
    const hx_value *left = node->in[0], *right = node->in[1], *out = node->out[0];
    *step = (small_step){hx_cpu_floats(planner), .batch = out->type.shape};
    hx_small_products *p = &step->products;
    *p = (hx_small_products){out->type.dtype, 0, hx_dim(out, -2), hx_dim(left, node->attr.matmul.transpose_a ? -2 : -1),
                             hx_dim(out, -1)};
    if (!describe_views(node, hx_cpu_view_of(planner, left), hx_cpu_view_of(planner, right), step) &&
        !describe_views(node, hx_cpu_dense_view(left), hx_cpu_dense_view(right), step))
        return false;
    if (p->dtype != HX_F32 || (p->takes_dots && p->rows * p->columns == 1)) return true;
    const int64_t lanes = step->kernels->lanes;
    const int64_t vectors =
        p->takes_dots ? p->columns * (hx_ceil_div(p->depth, lanes) + 2) : p->depth * hx_ceil_div(p->columns, lanes);
    return hx_count(right) / p->depth / p->columns >= FEWEST_PRODUCTS && p->rows * vectors <= MOST_TINY_VECTORS;
}

static bool takes_small(const hx_node *node) {
    if (node->op != HX_OP_MATMUL || hx_node_is_quantized(node)) return false;
    const hx_dtype dtype = node->out[0]->type.dtype;
    return dtype == HX_I32 || dtype == HX_I64 || dtype == HX_F64 || hx_cpu_is_float_node(node);
}

static bool suits_small(const hx_cpu_planner *planner, const hx_node *node) {
    small_step step;
    return describe_small(planner, node, &step);
}

static void plan_small(hx_cpu_planner *planner, const hx_node *node) {
    small_step step;
    describe_small(planner, node, &step);
    hx_small_products *p = &step.products;
    const int rows_axis = step.batch.rank - 2;
    step.batch.rank = rows_axis;
    if (hx_shape_count(&step.batch) < FEWEST_PRODUCTS) { /* then each row is a product of its own */
        step.batch.rank++;
        step.left.strides[rows_axis] = p->left.row_stride;
        step.right.strides[rows_axis] = 0;
        p->rows = 1;
    }
    hx_strides_collapse(&step.batch, (int64_t *[]){step.left.strides, step.right.strides}, 2);
    p->left.matrix_stride = step.left.strides[step.batch.rank - 1];
    p->right.matrix_stride = step.right.strides[step.batch.rank - 1];
    hx_cpu_read_view(planner, &step.left);
    hx_cpu_read_view(planner, &step.right);
    step.out = hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(
        planner, "small_gemm", run_small, &step, .units = hx_shape_count(&step.batch), .grain = FEWEST_CALL_UNITS,
        .cycles = (double)hx_count(node->out[0]) * (double)(p->depth + step.kernels->lanes) / step.kernels->lanes);
}

const hx_cpu_family hx_small_matmuls = {takes_small, plan_small, suits_small};
