/* Matrix products for which packing, or a tile of mostly empty vectors, would cost more than the arithmetic. */
#include "cpu/kernels/f32/indexing.h"
#include "cpu/kernels/f32/small.h"
#include "cpu/steps/f32/gemm.h"

#define MOST_THIN_SIDE 4
#define THIN_BLOCK 256 /* results of one unit, along the long side */
#define FEWEST_THIN_DEPTH 32
#define MOST_TURNED_COLUMNS 3 /* of a shallow product; with more, transposing the result costs too much */
#define MOST_DOT_DEPTH 128    /* up to this depth, one column is computed a dot product at a time */

/* A product with a few rows and a right matrix that is not constant, or with a few columns, as for a matrix times a
 * vector. The second is computed as its transpose. A unit is a block of the long side of one product. */
typedef struct thin_step {
    hx_cpu_gemm gemm;
    bool is_transposed;
    int64_t few, many;
    int64_t few_stride, many_stride; /* between rows of the few, and of the many along their contiguous axis */
    bool takes_dots;                 /* the many are contiguous along the depth, and are multiplied as they lie */
    bool turns_many; /* they are too short for that, as points in space are, so each block of them is transposed */
} thin_step;

/* Writes the transpose of `in`. */
static void turn(const hx_float_kernels *kernels, const hx_block *out, hx_source_block in) {
    kernels->indexing->copy_matrix(&(hx_matrix_copy){(char *)out->data,
                                                     (const char *)in.data,
                                                     out->rows,
                                                     out->columns,
                                                     sizeof(float),
                                                     {out->stride, 1},
                                                     {1, in.stride}});
}

static void run_thin(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const thin_step *step = state;
    const hx_cpu_gemm *gemm = &step->gemm;
    const hx_float_kernels *kernels = gemm->panels.kernels;
    const int64_t across = hx_ceil_div(step->many, THIN_BLOCK);
    const bool needs_turning = step->is_transposed && step->few > 1;
    for (int64_t unit = first, units; unit < end; unit += units) {
        units = needs_turning || step->turns_many ? 1 : HX_MIN(across - unit % across, end - unit);
        const int64_t batch = unit / across, start = unit % across * THIN_BLOCK;
        const int64_t count = HX_MIN(units * THIN_BLOCK, step->many - start);
        const float *left = hx_cpu_batch_start(gemm, worker, &gemm->left, batch);
        const float *right = hx_cpu_batch_start(gemm, worker, &gemm->right, batch);
        const int64_t row = batch * gemm->rows + (step->is_transposed ? start : 0),
                      column = step->is_transposed ? 0 : start;
        const hx_block out =
            hx_cpu_result_block(&gemm->epilogue, worker, row, column, step->is_transposed ? count : step->few,
                                step->is_transposed ? step->few : count);
        hx_thin_product product = {
            .out = {needs_turning ? worker->scratch : out.data, needs_turning ? THIN_BLOCK : out.stride, step->few,
                    count},
            .depth = gemm->panels.depth,
            .left = {step->is_transposed ? right : left, step->few_stride},
            .right = {(step->is_transposed ? left : right) +
                          start * (step->takes_dots || step->turns_many ? step->many_stride : 1),
                      step->many_stride},
        };
        if (step->turns_many) {
            const hx_block turned = {(float *)worker->scratch + step->few * THIN_BLOCK, THIN_BLOCK, product.depth,
                                     count};
            turn(kernels, &turned, product.right);
            product.right = (hx_source_block){turned.data, turned.stride};
        }
        if (step->is_transposed && step->few == 1 && step->takes_dots && product.depth <= MOST_DOT_DEPTH) {
            kernels->multiply_small(&(hx_small_products){HX_F32,
                                                         1,
                                                         1,
                                                         product.depth,
                                                         count,
                                                         {right, 0, 0, 1},
                                                         {product.right.data, 0, 1, step->many_stride},
                                                         true,
                                                         out.data});
        } else {
            (step->takes_dots ? kernels->multiply_by_rows : kernels->multiply_by_columns)(&product);
        }
        if (gemm->bias.base) { /* a transposed product has one bias for each of its rows */
            const hx_source_block bias = {hx_cpu_bias_from(&gemm->bias, worker, column), step->is_transposed,
                                          step->is_transposed};
            kernels->map_binary(HX_OP_ADD, &product.out, &(hx_source_block){product.out.data, product.out.stride},
                                &bias);
        }
        if (needs_turning) turn(kernels, &out, (hx_source_block){product.out.data, THIN_BLOCK});
        hx_cpu_finish_block(&gemm->epilogue, worker, &out, row, column);
    }
}

static bool describe_thin(const hx_cpu_planner *planner, const hx_node *node, thin_step *step) {
    const hx_cpu_gemm *gemm = &step->gemm;
    const hx_cpu_panels *panels = &gemm->panels;
    if (!hx_cpu_describe_gemm(planner, node, &step->gemm) || gemm->left_kind > HX_LEFT_TRANSPOSED) return false;
    if (panels->dtype != HX_F32 || panels->depth > (int64_t)HX_MOST_FLOAT_TERMS * MOST_THIN_SIDE * MOST_THIN_SIDE)
        return false;
    const bool has_rows = gemm->left_kind == HX_LEFT_ROWS, has_columns = panels->depth_stride == 1;
    if (!gemm->is_packed && has_rows && gemm->rows <= MOST_THIN_SIDE && gemm->rows <= panels->columns) {
        *step = (thin_step){*gemm,
                            false,
                            gemm->rows,
                            panels->columns,
                            gemm->left_stride,
                            has_columns ? panels->column_stride : panels->depth_stride,
                            has_columns};
        return true;
    }
    *step = (thin_step){*gemm, true, panels->columns, gemm->rows, panels->column_stride, gemm->left_stride};
    step->turns_many = has_rows && panels->depth <= MOST_THIN_SIDE && step->few <= MOST_TURNED_COLUMNS;
    step->takes_dots = has_rows && !step->turns_many;
    return has_columns && 2 * step->few < panels->kernels->lanes && step->many >= panels->kernels->lanes &&
           (panels->depth >= FEWEST_THIN_DEPTH || !step->takes_dots);
}

static bool suits_thin(const hx_cpu_planner *planner, const hx_node *node) {
    thin_step step;
    return describe_thin(planner, node, &step);
}

static void plan_thin(hx_cpu_planner *planner, const hx_node *node) {
    thin_step step;
    describe_thin(planner, node, &step);
    hx_cpu_gemm *gemm = &step.gemm;
    hx_cpu_find_epilogue(planner, node->out[0], HX_ENDS_PLAIN, &gemm->epilogue);
    gemm->is_packed = false;
    const bool has_one_column = step.is_transposed && step.few == 1; /* which must then be contiguous */
    hx_cpu_take_gemm(planner, gemm, !has_one_column);
    if (has_one_column)
        gemm->epilogue.out = hx_cpu_write(planner, gemm->epilogue.result), gemm->epilogue.out_stride = 1;
    const int64_t batches = hx_shape_count(&gemm->batch);
    HX_ADD_STEP(planner, "thin_gemm", run_thin, &step, .units = batches * hx_ceil_div(step.many, THIN_BLOCK),
                .grain = step.takes_dots ? 1 : MOST_THIN_SIDE,
                .cycles = (double)(batches * step.many * (step.few + 1)) * (double)gemm->panels.depth /
                          gemm->panels.kernels->lanes,
                .scratch_bytes = step.is_transposed ? (step.few + MOST_THIN_SIDE) * THIN_BLOCK * sizeof(float) : 0);
}

const hx_cpu_family hx_thin_products = {hx_cpu_is_float_node, plan_thin, suits_thin};
