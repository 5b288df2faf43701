/* Products with a large weight matrix that is read where it lies, as in training: LINEAR in the forward pass, and
 * MATMUL with the same matrix in the backward pass. The matrix is walked in the order of its memory, a block at a time,
 * and the next block is prefetched meanwhile. A quantized matrix stays quantized: only the current block becomes
 * floats. */
#include "cpu/steps/f32/chain.h"
#include "cpu/steps/f32/decode.h"
#include "cpu/steps/f32/panels.h"

enum { BLOCK_DEPTH = 256, BLOCK_COLUMNS = 64, BLOCK_ROWS = 264 };
enum { FEWEST_WEIGHTS = 256 * 1024, FEWEST_ROWS = 8, MOST_ROWS = 2 * BLOCK_ROWS }; /* for float weights */

typedef struct streamed_step {
    const hx_float_kernels *kernels;
    const hx_value *weight;
    bool is_linear;
    int64_t rows, depth, columns, unit_columns;
    hx_cpu_slot x, weights, bias;
    hx_cpu_epilogue epilogue;
} streamed_step;

/* The rows of x and of the result that are being worked on, and the memory that the next product prefetches. */
typedef struct pass {
    int64_t first_row, rows;
    int64_t upcoming, upcoming_count; /* in weights */
} pass;

/* Multiplies by the block of the product's right side that starts at this depth and column. */
static void multiply_block(const streamed_step *step, const hx_cpu_worker *worker, pass *p, int64_t start,
                           int64_t first_column) {
    const hx_float_kernels *kernels = step->kernels;
    const hx_quant *quant = step->weight->type.quant;
    const char *weights = hx_cpu_address(worker, step->weights);
    float *reals = worker->scratch, *panel = reals + BLOCK_DEPTH * BLOCK_COLUMNS;
    int64_t depth = HX_MIN(BLOCK_DEPTH, step->depth - start),
            columns = HX_MIN(step->unit_columns, step->columns - first_column);
    int64_t stride = hx_dim(step->weight, 1),
            first = step->is_linear ? first_column * stride + start : start * stride + first_column;
    int64_t pitch = !quant ? stride : step->is_linear ? depth : columns, bits = !quant ? 32 : quant->is_packed ? 4 : 8;
    for (int64_t i = 0; quant && i < (step->is_linear ? columns : depth); i++)
        hx_cpu_decode(kernels, step->weight, weights, first + i * stride, pitch, reals + i * pitch);
    hx_cpu_panels panels = {.kernels = kernels,
                            .columns = columns,
                            .width = kernels->panel_vectors * kernels->lanes,
                            .depth_stride = step->is_linear ? 1 : pitch,
                            .column_stride = step->is_linear ? pitch : 1,
                            .dtype = HX_F32};

    const float *x = (const float *)hx_cpu_address(worker, step->x) + p->first_row * step->depth + start;
    const float *bias = start ? NULL : hx_cpu_address(worker, step->bias);
    hx_block out = hx_cpu_result_block(&step->epilogue, worker, p->first_row, first_column, p->rows, columns);
    for (int64_t column = 0; column < columns; column += panels.width) {
        hx_cpu_pack_panel(&panels, quant ? reals : (const float *)weights + first, column, depth, panel);
        kernels->multiply(&(hx_product){
            .out = {out.data + column, out.stride, out.rows, hx_cpu_panel_columns(&panels, column)},
            .depth = depth,
            .left = {x, step->depth},
            .addend = {start ? out.data + column : NULL, out.stride},
            .panel = panel,
            .bias = bias ? bias + first_column + column : NULL,
            .adds_last = start > 0,
            .upcoming = (const void *)((uintptr_t)weights + p->upcoming * bits / 8),
            .upcoming_bytes = p->upcoming_count * bits / 8,
        });
        p->upcoming += p->upcoming_count;
    }
    if (start + depth == step->depth) hx_cpu_finish_block(&step->epilogue, worker, &out, p->first_row, first_column);
}

/* A band is the rows of the weight matrix that are in use at once: a panel's for LINEAR, a block's depth for MATMUL. */
static void run_product(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const streamed_step *step = state;
    const bool is_linear = step->is_linear;
    const int64_t down = hx_ceil_div(step->depth, BLOCK_DEPTH), rows = hx_even_block(step->rows, BLOCK_ROWS);
    const int64_t band = (is_linear ? step->unit_columns : BLOCK_DEPTH) * hx_dim(step->weight, 1);
    const int64_t products =
        is_linear ? down : (end - first) * BLOCK_COLUMNS / (step->kernels->panel_vectors * step->kernels->lanes);
    for (int64_t row = 0; row < step->rows; row += rows) {
        for (int64_t outer = is_linear ? first : 0; outer < (is_linear ? end : down); outer++) {
            pass p = {row, HX_MIN(rows, step->rows - row), (outer + 1) * band, band / products};
            for (int64_t inner = is_linear ? 0 : first; inner < (is_linear ? down : end); inner++)
                multiply_block(step, worker, &p, (is_linear ? inner : outer) * BLOCK_DEPTH,
                               (is_linear ? outer : inner) * step->unit_columns);
        }
    }
}

/* A frozen convolution's weight is dequantized whole, just before each use. */
static void run_cast(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const streamed_step *step = state;
    float *out = hx_cpu_address(worker, step->epilogue.out);
    hx_cpu_decode(step->kernels, step->weight, hx_cpu_address(worker, step->weights), first, end - first, out + first);
}

static bool is_quantized_by_rows(const hx_value *weight) {
    const hx_quant *quant = weight->type.quant;
    return quant && hx_is_constant(weight) && quant->storage == HX_I8 && quant->axis == 0 && quant->zero_point == 0;
}

static bool takes_streamed(const hx_node *node) {
    if (node->out[0]->type.dtype != HX_F32) return false;
    if (node->op == HX_OP_CAST) return is_quantized_by_rows(node->in[0]);
    bool is_plain = node->op == HX_OP_MATMUL ? !node->attr.matmul.transpose_a && !node->attr.matmul.transpose_b
                                             : node->op == HX_OP_LINEAR && !node->attr.linear.rounds_input;
    if (!is_plain || hx_rank(node->in[1]) != 2) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->in[i]->type.dtype != HX_F32 && !(i == 1 && is_quantized_by_rows(node->in[i]))) return false;
    return true;
}

static bool suits_streamed(const hx_cpu_planner *planner, const hx_node *node) {
    if (hx_node_is_quantized(node)) return true;
    const hx_value *weight = node->in[1];
    int64_t rows = hx_count(node->in[0]) / hx_dim(node->in[0], -1);
    bool is_in_place =
        hx_is_constant(weight) ? weight->data && hx_cpu_maps_weights(planner) : weight->role == HX_PARAMETER;
    return is_in_place && hx_count(weight) >= FEWEST_WEIGHTS && rows >= FEWEST_ROWS && rows <= MOST_ROWS;
}

static void plan_streamed(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *out = node->out[0];
    streamed_step step = {hx_cpu_floats(planner), node->in[node->op != HX_OP_CAST], node->op == HX_OP_LINEAR};
    step.weights = hx_cpu_read(planner, step.weight);
    if (node->op == HX_OP_CAST) {
        step.epilogue.out = hx_cpu_write(planner, out);
        HX_ADD_STEP(planner, "dequantize", run_cast, &step, .units = hx_count(out),
                    .grain = BLOCK_DEPTH * BLOCK_COLUMNS, .cycles = (double)hx_count(out) / 2);
        return;
    }
    step.depth = hx_dim(node->in[0], -1);
    step.columns = hx_dim(out, -1);
    step.rows = hx_count(out) / step.columns;
    step.unit_columns = step.is_linear ? step.kernels->panel_vectors * step.kernels->lanes : BLOCK_COLUMNS;
    hx_cpu_find_epilogue(planner, out, HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    step.x = hx_cpu_read(planner, node->in[0]);
    step.bias = hx_cpu_read(planner, node->input_count > 2 ? node->in[2] : NULL);
    int64_t units = hx_ceil_div(step.columns, step.unit_columns);
    /* Each call reads all of x, and starts without a prefetched block, so calls should be large. */
    HX_ADD_STEP(planner, "streamed_gemm", run_product, &step, .units = units,
                .grain = hx_ceil_div(units, step.is_linear ? 8 : 2), .cycles = hx_node_macs(node) / step.kernels->lanes,
                .scratch_bytes = sizeof(float[2][BLOCK_DEPTH][BLOCK_COLUMNS]));
}

const hx_cpu_family hx_streamed_products = {takes_streamed, plan_streamed, suits_streamed};
