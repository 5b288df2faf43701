/* Products with a large weight matrix that is read where it lies, as in training: LINEAR in the forward pass, and
 * MATMUL with the same matrix in the backward pass. The matrix is walked in the order of its memory, a block at a time,
 * and the next rows are prefetched meanwhile. A quantized matrix stays quantized: only the current block becomes
 * floats. */
#include "cpu/steps/f32/chain.h"
#include "cpu/steps/f32/decode.h"
#include "cpu/steps/f32/panels.h"
#include "cpu/steps/int/block_panels.h"

/* Tuned on Zen 3. A band is the rows of the weight matrix that are in use at once, and a block is a part of a band. */
enum { LINEAR_BAND = 48, LINEAR_BLOCK = 384, MATMUL_BAND = 128, MATMUL_BLOCK = 128, BLOCK_ROWS = 256 };
enum { FEWEST_WEIGHTS = 256 * 1024, FEWEST_ROWS = 8, MOST_ROWS = 2 * BLOCK_ROWS }; /* for float weights */
enum { BLOCK_FLOATS = LINEAR_BAND * LINEAR_BLOCK };
_Static_assert(MATMUL_BAND *MATMUL_BLOCK <= BLOCK_FLOATS, "either block fits the scratch memory");

typedef struct streamed_step {
    const hx_float_kernels *kernels;
    const hx_value *weight;
    int64_t rows, depth, columns, width; /* `width` is that of a panel */
    hx_cpu_slot x, x_panels, weights, bias;
    hx_cpu_epilogue epilogue;
} streamed_step;

/* A block of the weight matrix as floats: in place, or at the start of the scratch memory. */
static hx_source_block read_block(const streamed_step *step, const hx_cpu_worker *worker, int64_t row, int64_t column,
                                  int64_t rows, int64_t columns) {
    int64_t stride = hx_dim(step->weight, 1), first = row * stride + column;
    if (!step->weight->type.quant)
        return (hx_source_block){(const float *)hx_cpu_address(worker, step->weights) + first, stride};
    float *reals = worker->scratch;
    for (int64_t i = 0; i < rows; i++)
        hx_cpu_decode(step->kernels, step->weight, hx_cpu_address(worker, step->weights), first + i * stride, columns,
                      reals + i * columns);
    return (hx_source_block){reals, columns};
}

/* Shares the prefetching of a band among the `products` that run before it is needed. */
static void prefetch_band(const streamed_step *step, const hx_cpu_worker *worker, int64_t row, int64_t rows,
                          int64_t products, hx_product *product) {
    size_t row_bytes = hx_bytes(step->weight) / hx_dim(step->weight, 0);
    product->upcoming = (const void *)((uintptr_t)hx_cpu_address(worker, step->weights) + row * row_bytes);
    product->upcoming_bytes = rows * row_bytes / products;
}

static void multiply_into(const streamed_step *step, hx_product *product, hx_block out, bool has_sums) {
    product->out = out;
    product->addend = (hx_source_block){has_sums ? out.data : NULL, out.stride};
    product->adds_last = has_sums;
    step->kernels->multiply(product);
    product->upcoming = (const void *)((uintptr_t)product->upcoming + product->upcoming_bytes);
}

static hx_cpu_panels panels_of_x(const streamed_step *step) {
    return (hx_cpu_panels){.kernels = step->kernels,
                           .columns = step->rows,
                           .width = step->width,
                           .depth_stride = 1,
                           .column_stride = step->depth,
                           .dtype = HX_F32};
}

static void pack_x(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const streamed_step *step = state;
    const hx_cpu_panels panels = panels_of_x(step);
    for (int64_t row = first * step->width; row < end * step->width; row += step->width)
        hx_cpu_pack_panel(&panels, hx_cpu_address(worker, step->x), row, step->depth,
                          (float *)hx_cpu_address(worker, step->x_panels) + row * step->depth);
}

/* LINEAR is computed transposed, with the weights on the left, so that x is packed and they are not. */
static void multiply_band(const streamed_step *step, const hx_cpu_worker *worker, int64_t first_row, int64_t rows,
                          int64_t column) {
    const hx_cpu_panels panels = panels_of_x(step);
    const float *x = hx_cpu_address(worker, step->x_panels), *bias = hx_cpu_address(worker, step->bias);
    float *sums = (float *)worker->scratch + BLOCK_FLOATS;
    hx_block out = hx_cpu_result_block(&step->epilogue, worker, first_row, column, rows,
                                       HX_MIN(LINEAR_BAND, step->columns - column));
    hx_product product = {0};
    prefetch_band(step, worker, column + LINEAR_BAND, LINEAR_BAND,
                  hx_ceil_div(step->depth, LINEAR_BLOCK) * hx_ceil_div(rows, step->width), &product);
    for (int64_t start = 0; start < step->depth; start += LINEAR_BLOCK) {
        product.depth = HX_MIN(LINEAR_BLOCK, step->depth - start);
        product.left = read_block(step, worker, column, start, out.columns, product.depth);
        for (int64_t row = first_row; row < first_row + rows; row += step->width) {
            product.panel = x + row * step->depth + start * hx_cpu_panel_pitch(&panels, row);
            multiply_into(step, &product,
                          (hx_block){sums + row - first_row, rows, out.columns, hx_cpu_panel_columns(&panels, row)},
                          start > 0);
        }
    }
    step->kernels->transpose(&out, &(hx_source_block){sums, rows});
    if (bias)
        step->kernels->map_binary(HX_OP_ADD, &out, &(hx_source_block){out.data, out.stride},
                                  &(hx_source_block){bias + column});
    hx_cpu_finish_block(&step->epilogue, worker, &out, first_row, column);
}

/* A unit is a band. */
static void run_linear(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const streamed_step *step = state;
    for (int64_t row = 0; row < step->rows; row += BLOCK_ROWS)
        for (int64_t band = first; band < end; band++)
            multiply_band(step, worker, row, HX_MIN(BLOCK_ROWS, step->rows - row), band * LINEAR_BAND);
}

/* Adds one block of MATMUL's weights to `out`, which starts at the block's column. */
static void multiply_block(const streamed_step *step, const hx_cpu_worker *worker, hx_product *product, int64_t start,
                           int64_t column, const hx_block *out) {
    hx_source_block block = read_block(step, worker, start, column, product->depth, out->columns);
    hx_cpu_panels panels = {.kernels = step->kernels,
                            .columns = out->columns,
                            .width = step->width,
                            .depth_stride = block.stride,
                            .column_stride = 1,
                            .dtype = HX_F32};
    float *panel = (float *)worker->scratch + BLOCK_FLOATS;
    product->panel = panel;
    for (int64_t done = 0; done < out->columns; done += step->width) {
        hx_cpu_pack_panel(&panels, block.data, done, product->depth, panel);
        multiply_into(step, product,
                      (hx_block){out->data + done, out->stride, out->rows, hx_cpu_panel_columns(&panels, done)},
                      start > 0);
    }
}

/* A unit is the columns of one block, through all the bands. */
static void run_matmul(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const streamed_step *step = state;
    const float *x = hx_cpu_address(worker, step->x);
    for (int64_t row = 0, rows = hx_even_block(step->rows, BLOCK_ROWS); row < step->rows; row += rows) {
        for (int64_t start = 0; start < step->depth; start += MATMUL_BAND) {
            hx_product product = {.depth = HX_MIN(MATMUL_BAND, step->depth - start),
                                  .left = {x + row * step->depth + start, step->depth}};
            prefetch_band(step, worker, start + MATMUL_BAND, MATMUL_BAND, (end - first) * MATMUL_BLOCK / step->width,
                          &product);
            for (int64_t column = first * MATMUL_BLOCK; column < end * MATMUL_BLOCK; column += MATMUL_BLOCK) {
                hx_block out = hx_cpu_result_block(&step->epilogue, worker, row, column, HX_MIN(rows, step->rows - row),
                                                   HX_MIN(MATMUL_BLOCK, step->columns - column));
                multiply_block(step, worker, &product, start, column, &out);
                if (start + product.depth == step->depth)
                    hx_cpu_finish_block(&step->epilogue, worker, &out, row, column);
            }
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
    return hx_is_constant(weight) && hx_has_symmetric_rows(weight->type.quant);
}

static bool takes_streamed(const hx_node *node) {
    if (node->out[0]->type.dtype != HX_F32) return false;
    if (node->op == HX_OP_CAST) return is_quantized_by_rows(node->in[0]);
    bool is_plain = node->op == HX_OP_MATMUL ? !node->attr.matmul.transpose_a && !node->attr.matmul.transpose_b
                                             : node->op == HX_OP_LINEAR && !hx_is_block_layer(node);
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

static void plan_cast(hx_cpu_planner *planner, const hx_node *node) {
    streamed_step step = {hx_cpu_floats(planner), node->in[0], .weights = hx_cpu_read(planner, node->in[0])};
    int64_t count = hx_count(node->out[0]);
    step.epilogue.out = hx_cpu_write(planner, node->out[0]);
    HX_ADD_STEP(planner, "dequantize", run_cast, &step, .units = count, .grain = BLOCK_FLOATS,
                .cycles = (double)count / 2);
}

static void plan_streamed(hx_cpu_planner *planner, const hx_node *node) {
    if (node->op == HX_OP_CAST) {
        plan_cast(planner, node);
        return;
    }
    const hx_value *x = node->in[0], *out = node->out[0];
    const hx_float_kernels *kernels = hx_cpu_floats(planner);
    const bool is_linear = node->op == HX_OP_LINEAR;
    streamed_step step = {kernels,       node->in[1],     hx_count(x) / hx_dim(x, -1),
                          hx_dim(x, -1), hx_dim(out, -1), kernels->panel_vectors * kernels->lanes};
    step.x = hx_cpu_read(planner, x);
    if (is_linear) {
        int64_t panels = hx_ceil_div(step.rows, step.width);
        step.x_panels = hx_cpu_temporary(planner, panels * step.width * step.depth * sizeof(float));
        HX_ADD_STEP(planner, "pack", pack_x, &step, .units = panels, .cycles = (double)hx_count(x) / 2);
    }
    hx_cpu_find_epilogue(planner, out, HX_ENDS_PLAIN, &step.epilogue);
    hx_cpu_take_epilogue(planner, &step.epilogue, true);
    step.weights = hx_cpu_read(planner, step.weight);
    step.bias = hx_cpu_read(planner, node->input_count > 2 ? node->in[2] : NULL);
    int64_t units = hx_ceil_div(step.columns, is_linear ? LINEAR_BAND : MATMUL_BLOCK);
    /* Each call reads all of x, and starts without a prefetched band, so calls should be large. */
    HX_ADD_STEP(planner, "streamed_gemm", is_linear ? run_linear : run_matmul, &step, .units = units,
                .grain = hx_ceil_div(units, is_linear ? 8 : 2), .cycles = hx_node_macs(node) / kernels->lanes,
                .scratch_bytes = 2 * sizeof(float) * BLOCK_FLOATS);
}

const hx_cpu_family hx_streamed_products = {takes_streamed, plan_streamed, suits_streamed};
