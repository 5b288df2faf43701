#include "cpu/steps/int/product.h"

#include <string.h>

/* Sizes in bytes, for a 32 kB first-level cache and a second level of 512 kB or more. Tuned on Zen 5. */
enum {
    CACHED_WEIGHTS = 256 << 10, /* weights up to this size stay in cache, and rows go in small blocks */
    SMALL_BLOCK = 16 << 10,
    LARGE_BLOCK = 256 << 10, /* for larger weights, a large block of rows stays in cache instead */
    FEWEST_BLOCK_ROWS = 24,
    MOST_SMALL_BLOCK_ROWS = 96,
    FEWEST_WHOLE_BLOCKS = 16 /* with this many, threads share out whole blocks, so that none is staged twice */
};

typedef struct product_step {
    hx_panel_product product;
    hx_cpu_slot out;
    int64_t out_stride, out_columns; /* in elements */
    hx_integer_epilogue epilogue;
    int64_t block_rows, row_blocks, unit_panels;
    int64_t padded_depth;
    bool is_lone_row;
    void (*multiply)(const hx_integer_product *product);
    size_t gathered_bytes, split_bytes, arranged_bytes; /* the parts of the scratch memory, each 0 if unused */
} product_step;

int64_t hx_narrow_panel_bytes(const hx_panel_product *product) {
    return product->kernels->panel_columns *
           (int64_t)(sizeof(int32_t) + hx_round_up((size_t)product->depth, HX_INTEGER_STEP));
}

void hx_pack_narrow_panel(const hx_integer_kernels *kernels, hx_panel_source source, uint8_t *panel) {
    source.padded_columns = (int)hx_round_up((size_t)source.columns, (size_t)kernels->lanes);
    int32_t *sums = (int32_t *)panel;
    kernels->pack_panel(&source, (uint8_t *)(sums + kernels->panel_columns), sums);
}

/* Points `rows` at the next part of the scratch memory. */
static void write_to_scratch(hx_byte_rows *rows, uint8_t **scratch, size_t bytes, int64_t stride) {
    rows->out = *scratch;
    rows->out_stride = stride;
    *scratch += bytes;
}

static void read_back(hx_byte_rows *rows) {
    rows->x = rows->out;
    rows->x_stride = rows->out_stride;
}

/* Converts a block of rows to the layout that the kernel reads. Each stage copies into scratch; often none is
 * needed. */
static void stage_rows(const product_step *step, const hx_cpu_worker *worker, const hx_panel_part *part, int64_t first,
                       int64_t count, int64_t panels, hx_integer_product *call) {
    const hx_panel_product *p = &step->product;
    uint8_t *scratch = worker->scratch;
    hx_byte_rows rows = {.x = (const uint8_t *)hx_cpu_address(worker, p->in) + part->in,
                         .x_stride = p->in_stride,
                         .rows = count,
                         .columns = p->depth};
    if (!p->padding) rows.x += first * p->in_stride;
    if (step->gathered_bytes) {
        write_to_scratch(&rows, &scratch, step->gathered_bytes, step->padded_depth * p->coding.size);
        if (p->padding)
            hx_cpu_gather_patches(&(hx_cpu_patches){&p->window, rows.x, p->coding.size, first, count, 0, p->depth,
                                                    rows.out, step->padded_depth, NULL, p->kernels, p->padding});
        else
            p->kernels->copy(&rows);
        read_back(&rows);
    }
    if (step->is_lone_row) {
        p->kernels->stage_lone_row(rows.x, p->depth, (hx_lone_run *)scratch);
        call->rows = scratch;
        return;
    }
    if (p->weight_offset) {
        int32_t *offsets = (int32_t *)(scratch + step->arranged_bytes);
        p->kernels->sum_across(&rows, p->coding.zero_point, p->weight_offset, offsets);
        call->row_offsets = offsets;
    }
    if (step->split_bytes) {
        write_to_scratch(&rows, &scratch, step->split_bytes, step->padded_depth);
        p->kernels->split(&rows);
        read_back(&rows);
        rows.rows *= 2;
    }
    if (step->arranged_bytes) {
        write_to_scratch(&rows, &scratch, step->arranged_bytes, step->padded_depth * p->kernels->arranged_size);
        rows.columns = step->padded_depth;
        if (p->coding.size == 1 && p->kernels->stage_small_rows && p->kernels->stage_small_rows(&rows, panels, call))
            return;
        p->kernels->arrange(&rows);
        read_back(&rows);
    }
    call->rows = rows.x;
    call->row_stride = rows.x_stride;
    call->row_count = rows.rows;
}

static void run_block(const product_step *step, const hx_cpu_worker *worker, int64_t block, int64_t first_panel,
                      int64_t end_panel) {
    const hx_panel_product *p = &step->product;
    const hx_panel_part *part = &p->parts[block / step->row_blocks];
    int64_t first = block % step->row_blocks * step->block_rows, rows = HX_MIN(step->block_rows, p->rows - first);
    int64_t size = p->coding.size, width = p->kernels->panel_columns;
    hx_integer_product call = {.zero_point = p->coding.zero_point,
                               .steps = step->padded_depth / HX_INTEGER_STEP / p->blocks,
                               .blocks = p->blocks,
                               .nibbles = p->nibbles,
                               .out_stride = step->out_stride * size};
    stage_rows(step, worker, part, first, rows, end_panel - first_panel, &call);

    int64_t out_row = part->out_row + first;
    uint8_t *out = (uint8_t *)hx_cpu_address(worker, step->out) + out_row * call.out_stride + part->out_column * size;
    int64_t together = step->is_lone_row ? end_panel - first_panel : 1;
    for (int64_t panel = first_panel; panel < end_panel; panel += together) {
        hx_select_panel(p, part, worker, panel, together, &call);
        call.out = out + panel * width * size;
        (call.outliers ? p->kernels->multiply_small_rows : step->multiply)(&call);
    }

    int64_t column = first_panel * width;
    hx_byte_rows written = {
        out + column * size, out + column * size, NULL, call.out_stride,
        call.out_stride,     step->out_columns,   rows, HX_MIN(end_panel * width, p->columns) - column};
    hx_epilogue_run(&step->epilogue, p->kernels, worker, written,
                    out_row * step->out_columns + part->out_column + column);
}

static void run_product(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const product_step *step = state;
    int64_t panels = hx_panel_count(&step->product);
    /* Rows are padded to whole steps. The padding meets weights of zero, but large values in it would be outliers. */
    if (step->padded_depth > step->product.depth && step->product.kernels->stage_small_rows)
        memset(worker->scratch, step->product.coding.zero_point, step->gathered_bytes);
    first *= step->unit_panels, end *= step->unit_panels;
    while (first < end) {
        int64_t panel = first % panels, count = HX_MIN(end - first, panels - panel);
        run_block(step, worker, first / panels, panel, panel + count);
        first += count;
    }
}

static void choose_blocks(product_step *step) {
    const hx_panel_product *p = &step->product;
    int64_t row_bytes = step->padded_depth * p->coding.size * HX_MAX(p->kernels->arranged_size, 1);
    int64_t rows = p->depth * p->columns <= CACHED_WEIGHTS ? HX_MIN(SMALL_BLOCK / row_bytes, MOST_SMALL_BLOCK_ROWS)
                                                           : LARGE_BLOCK / row_bytes;
    int64_t blocks = hx_ceil_div(p->rows, HX_MAX(rows, FEWEST_BLOCK_ROWS));
    step->block_rows = (int64_t)hx_round_up((size_t)hx_ceil_div(p->rows, blocks), HX_INTEGER_TILE_ROWS);
    step->row_blocks = hx_ceil_div(p->rows, step->block_rows);

    size_t bytes = hx_round_up((size_t)(step->block_rows * step->padded_depth * p->coding.size), HX_ALIGNMENT);
    if (p->padding || (p->coding.size == 1 && p->depth != step->padded_depth)) step->gathered_bytes = bytes;
    if (p->coding.size == 2) step->split_bytes = bytes;
    step->arranged_bytes = bytes * (size_t)p->kernels->arranged_size;
}

/* The single-row kernel needs no extra scratch: its staged row fits in the `split_bytes` that it does not use. */
static void choose_kernel(product_step *step) {
    const hx_panel_product *p = &step->product;
    step->is_lone_row =
        p->kernels->multiply_lone_row && p->rows == 1 && p->nibbles && p->depth / p->blocks % HX_LONE_RUN == 0;
    step->multiply = p->coding.size == 1 ? p->kernels->multiply : p->kernels->multiply_wide;
    if (step->is_lone_row) step->multiply = p->kernels->multiply_lone_row;
}

bool hx_allocate_panel_tables(hx_cpu_planner *planner, const hx_node *node, hx_panel_product *product) {
    /* The kernel reads scales for a whole panel, even past the last channel, so the arrays are padded. */
    int64_t channels = hx_dim(node->out[0], -1), padded = channels + HX_WIDEST_VECTOR;
    product->parts = hx_cpu_plan_memory(planner, (size_t)product->part_count, sizeof *product->parts);
    product->scales = hx_cpu_plan_memory(planner, 2 * (size_t)padded, sizeof(float));
    if (!product->parts || !product->scales) return false;
    product->biases = product->scales + padded;
    for (int64_t channel = 0; channel < channels; channel++) {
        product->scales[channel] = (float)hx_layer_scale(node, channel);
        product->biases[channel] = (float)hx_layer_bias(node, channel);
    }
    return true;
}

void hx_add_panel_product(hx_cpu_planner *planner, const hx_node *node, const hx_panel_product *product,
                          const char *name) {
    product_step step = {*product, .out_columns = hx_dim(node->out[0], -1),
                         .padded_depth = (int64_t)hx_round_up((size_t)product->depth, HX_INTEGER_STEP)};
    const hx_value *out = hx_epilogue_extend(planner, &step.epilogue, node->out[0]);
    step.out = hx_cpu_write_rows(planner, out, &step.out_stride);
    choose_blocks(&step);
    choose_kernel(&step);

    int64_t blocks = product->part_count * step.row_blocks;
    step.unit_panels = blocks >= FEWEST_WHOLE_BLOCKS ? hx_panel_count(product) : 1;
    int64_t block_units = hx_panel_count(product) / step.unit_panels;
    /* The cost estimate counts at least 8 rows, because with fewer the time goes to loading weights. */
    double rows = (double)product->part_count * (double)HX_MAX(product->rows, 8);
    double results = rows * (double)product->columns * product->coding.size;
    size_t staged = step.gathered_bytes + step.split_bytes + step.arranged_bytes;
    HX_ADD_STEP(planner, name, run_product, &step, .units = blocks * block_units, .grain = staged ? block_units : 1,
                .cycles = results * (double)(product->depth + 16) / (8 * product->kernels->lanes),
                .scratch_bytes = staged + (size_t)step.block_rows * sizeof(int32_t));
}
