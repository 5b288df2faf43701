/* Runs a matrix product in blocks. Threads divide the rows, or the panels if the weights are large and the rows few. */
#include "cpu/steps/f32/gemm.h"

#include "cpu/steps/patches.h"

/* Tuned with `make bench` on Zen 5, which has 1 MB of second-level cache, and on Zen 3. */
#define SMALL_WEIGHT_FLOATS (64 * 1024) /* weights this small stay in that cache, so rereading them is cheap */
#define SHORT_BLOCK_ROWS 64
#define TALL_BLOCK_ROWS 264
#define BLOCK_DEPTH 512
#define FINISHED_FLOATS 8192 /* the epilogue takes this many results at once, in rows as long as possible */
#define SHALLOW_DEPTH 16     /* up to this depth the time goes to writing the result, which low blocks do in order */
#define LOW_BLOCK_ROWS 24
#define FEWEST_SHARED_ROWS 24
#define FEWEST_SHARED_PANELS 6
#define BACKWARD_PANELS 4

static bool gathers_left(const hx_cpu_gemm *gemm) { return gemm->left_kind != HX_LEFT_ROWS || gemm->gate.base; }

/* Such panels take half the memory, and are widened into scratch a block at a time. */
static bool has_narrow_panels(const hx_cpu_gemm *gemm) { return gemm->is_packed && gemm->panels.dtype != HX_F32; }

/* Whether the kernel for one row applies, as in decoding or a recurrent layer. It reads several panels at once. */
static bool is_lone_row(const hx_cpu_gemm *gemm) {
    const hx_cpu_panels *panels = &gemm->panels;
    return gemm->is_packed && gemm->rows == 1 && hx_shape_count(&gemm->batch) == 1 && !gathers_left(gemm) &&
           panels->depth <= HX_MOST_FLOAT_TERMS &&
           panels->width == panels->kernels->panel_vectors * panels->kernels->lanes;
}

static bool has_small_weights(const hx_cpu_gemm *gemm) {
    return gemm->is_packed && hx_cpu_packed_floats(&gemm->panels) <= SMALL_WEIGHT_FLOATS;
}

void hx_cpu_choose_blocks(hx_cpu_gemm *gemm) {
    const hx_cpu_panels *panels = &gemm->panels;
    gemm->block_rows = hx_even_block(gemm->rows, has_small_weights(gemm) ? SHORT_BLOCK_ROWS : TALL_BLOCK_ROWS);
    if (panels->depth <= SHALLOW_DEPTH && panels->columns > TALL_BLOCK_ROWS)
        gemm->block_rows = hx_even_block(gemm->rows, LOW_BLOCK_ROWS);
    /* With only a few rows, the left matrix fits in cache at any depth. One block then reads the weights in order. */
    bool is_flat = gemm->is_packed && gemm->rows <= panels->kernels->tile_rows && !gathers_left(gemm);
    gemm->block_depth = is_flat && !has_narrow_panels(gemm) ? panels->depth : hx_even_block(panels->depth, BLOCK_DEPTH);
    if (gemm->left_kind != HX_LEFT_LINES) return;
    gemm->block_rows = hx_even_block(gemm->window.axes[2].out_length, HX_MOST_LINE_PIXELS);
    gemm->block_depth = panels->depth;
}

static int64_t gathered_floats(const hx_cpu_gemm *gemm) {
    if (gemm->left_kind == HX_LEFT_LINES) return hx_cpu_line_floats(&gemm->window, &gemm->lines);
    return gathers_left(gemm) ? gemm->block_rows * hx_aligned_floats(gemm->block_depth) : 0;
}

size_t hx_cpu_gemm_scratch_bytes(const hx_cpu_gemm *gemm) {
    int64_t panel_floats =
        gemm->is_packed && !has_narrow_panels(gemm) ? 0 : hx_aligned_floats(gemm->block_depth * gemm->panels.width);
    return (size_t)(gathered_floats(gemm) + panel_floats) * sizeof(float);
}

double hx_cpu_gemm_cycles(const hx_cpu_gemm *gemm) {
    const int loading_in_rows = 4; /* loading the weights costs as much as multiplying this many rows by them */
    return (double)hx_shape_count(&gemm->batch) * (double)(gemm->rows + loading_in_rows) *
           (double)hx_cpu_packed_floats(&gemm->panels) / (2 * gemm->panels.kernels->lanes);
}

/* Inside the line of a 1-D convolution, each patch is a stretch of the input. False if the part's patches are not. */
static bool patches_in_place(const hx_cpu_window *window, const float *image, const hx_cpu_gemm_part *part,
                             hx_source_block *out_patches) {
    const hx_cpu_window_axis *width = &window->axes[2];
    for (const hx_cpu_window_axis *axis = window->axes; axis < width; axis++) {
        if (axis->kernel != 1 || axis->length != 1 || axis->out_length != 1 || axis->pad_before) return false;
    }
    const int64_t x = part->row % width->out_length, start = x * width->stride - width->pad_before;
    if (width->dilation != 1 || window->group_channels != window->channels || x + part->out.rows > width->out_length ||
        start < 0 || start + hx_cpu_window_span(width, part->out.rows) > width->length)
        return false;
    *out_patches = (hx_source_block){image + (part->row / width->out_length * width->length + start) * window->channels,
                                     width->stride * window->channels};
    return true;
}

/* Gets a block of the left matrix. Sets *out_is_padding if it is all padding, as is common with large dilations. */
static hx_source_block left_block(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, const hx_cpu_gemm_part *part,
                                  int64_t first_step, int64_t depth, bool *out_is_padding) {
    const hx_float_kernels *kernels = gemm->panels.kernels;
    if (part->left) return (hx_source_block){part->left + first_step, gemm->panels.depth};
    const float *left = hx_cpu_batch_start(gemm, worker, &gemm->left, part->batch);
    hx_block gathered = {part->scratch, hx_aligned_floats(depth), part->out.rows, depth};
    hx_source_block block = {gathered.data, gathered.stride};
    switch (gemm->left_kind) {
    case HX_LEFT_ROWS:
        block = (hx_source_block){left + part->row * gemm->left_stride + first_step, gemm->left_stride};
        break;
    case HX_LEFT_TRANSPOSED:
        kernels->transpose(&gathered,
                           &(hx_source_block){left + first_step * gemm->left_stride + part->row, gemm->left_stride});
        break;
    case HX_LEFT_LINES:
        return hx_cpu_copy_lines(kernels, &gemm->window, &gemm->lines, left, part->row, part->out.rows, part->scratch);
    case HX_LEFT_PATCHES:
        if (patches_in_place(&gemm->window, left, part, &block)) {
            block.data += first_step;
            break;
        }
        *out_is_padding =
            !hx_cpu_gather_patches(&(hx_cpu_patches){&gemm->window, left, sizeof(float), part->row, gathered.rows,
                                                     first_step, depth, gathered.data, gathered.stride, kernels});
        break;
    }
    if (!gemm->gate.base) return block;
    kernels->map_binary(HX_OP_MUL, &gathered, &block,
                        &(hx_source_block){hx_cpu_view_floats(worker, &gemm->gate) + first_step});
    return (hx_source_block){gathered.data, gathered.stride};
}

/* Selects a packed panel, and has the kernel prefetch the next. After the last panel, that is the next layer's
 * first. */
static void use_packed_panel(const hx_cpu_gemm *gemm, const float *right, const hx_cpu_gemm_part *part, int64_t step,
                             int64_t column, hx_product *product) {
    const hx_cpu_panels *panels = &gemm->panels;
    int64_t pitch = hx_cpu_panel_pitch(panels, column), offset = column * panels->depth + step * pitch;
    int64_t next_column = column + panels->width, next_step = step, next_offset;
    bool ends_row = next_column >= part->column + part->out.columns;
    if (ends_row && step + product->depth == panels->depth) {
        next_offset = (column + pitch) * panels->depth;
    } else {
        if (ends_row) next_column = part->column, next_step += product->depth;
        next_offset = next_column * panels->depth + next_step * hx_cpu_panel_pitch(panels, next_column);
    }
    size_t size = has_narrow_panels(gemm) ? sizeof(uint16_t) : sizeof(float);
    product->upcoming = (const char *)right + next_offset * size;
    product->upcoming_bytes = gemm->block_depth * panels->width * size;
    if (has_narrow_panels(gemm)) {
        float *widened = part->scratch + gathered_floats(gemm);
        panels->kernels->widen(widened, (const uint16_t *)right + offset, product->depth * pitch,
                               (hx_dtype)panels->dtype);
        product->panel = widened;
    } else {
        product->panel = right + offset;
    }
}

static void run_row_block(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, const hx_cpu_gemm_part *part) {
    const hx_cpu_panels *panels = &gemm->panels;
    const hx_cpu_epilogue *epilogue = &gemm->epilogue;
    const float *right = hx_cpu_batch_start(gemm, worker, &gemm->right, part->batch);
    int64_t result_row = part->row + (gemm->is_grouped ? 0 : part->batch * gemm->rows);
    int64_t group_column = gemm->is_grouped ? part->batch * panels->columns : 0;

    for (int64_t step = 0; step < panels->depth; step += gemm->block_depth) {
        hx_product product = {.depth = HX_MIN(gemm->block_depth, panels->depth - step)};
        bool is_last = step + product.depth == panels->depth, is_padding = false;
        product.left = left_block(gemm, worker, part, step, product.depth, &is_padding);
        if (is_padding && step > 0 && !is_last) continue;
        product.left_offsets = gemm->lines.offsets;
        product.adds_last = step > 0 && panels->depth > HX_MOST_FLOAT_TERMS;
        if (is_last) product.bounds = epilogue->bounds;
        for (int64_t done = 0, finished = 0; done < part->out.columns; done += panels->width) {
            int64_t column = part->column + done, result_column = group_column + column;
            product.out = (hx_block){part->out.data + done, part->out.stride, part->out.rows,
                                     hx_cpu_panel_columns(panels, column)};
            product.bias = step == 0 ? hx_cpu_bias_from(&gemm->bias, worker, result_column) : NULL;
            product.addend = step == 0 ? hx_cpu_addend_block(epilogue, worker, result_row, result_column)
                                       : (hx_source_block){product.out.data, product.out.stride};
            if (gemm->is_packed) {
                use_packed_panel(gemm, right, part, step, column, &product);
            } else {
                float *panel = part->scratch + gathered_floats(gemm);
                hx_cpu_pack_panel(panels, hx_cpu_matrix_at(panels, right, step * panels->depth_stride), column,
                                  product.depth, panel);
                product.panel = panel;
            }
            panels->kernels->multiply(&product);
            if (!is_last || epilogue->link_count == 0) continue;
            const int64_t end = done + product.out.columns;
            const hx_block ready = {part->out.data + finished, part->out.stride, part->out.rows, end - finished};
            if (end < part->out.columns && ready.rows * ready.columns < FINISHED_FLOATS) continue;
            hx_cpu_finish_block(epilogue, worker, &ready, result_row, group_column + part->column + finished);
            finished = end;
        }
    }
}

void hx_cpu_run_gemm_part(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, const hx_cpu_gemm_part *part) {
    int64_t block_rows = hx_even_block(part->out.rows, gemm->block_rows), line = gemm->window.axes[2].out_length;
    hx_cpu_gemm_part block;
    for (int64_t done = 0; done < part->out.rows; done += block.out.rows) {
        block = *part;
        block.row += done;
        block.out.data += done * part->out.stride;
        int64_t most =
            gemm->left_kind == HX_LEFT_LINES ? HX_MIN(gemm->block_rows, line - block.row % line) : block_rows;
        block.out.rows = HX_MIN(most, part->out.rows - done);
        if (part->left) block.left += done * gemm->panels.depth;
        run_row_block(gemm, worker, &block);
    }
}

static void run_lone_row(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, int64_t column, int64_t columns) {
    const hx_cpu_epilogue *epilogue = &gemm->epilogue;
    hx_product product = {.out = hx_cpu_result_block(epilogue, worker, 0, column, 1, columns),
                          .depth = gemm->panels.depth,
                          .left = {hx_cpu_view_floats(worker, &gemm->left)},
                          .addend = hx_cpu_addend_block(epilogue, worker, 0, column),
                          .bias = hx_cpu_bias_from(&gemm->bias, worker, column),
                          .bounds = epilogue->bounds};
    const void *panels =
        hx_cpu_matrix_at(&gemm->panels, hx_cpu_address(worker, gemm->right.slot), column * product.depth);
    gemm->panels.kernels->multiply_lone_row(&product, panels, (hx_dtype)gemm->panels.dtype);
    hx_cpu_finish_block(epilogue, worker, &product.out, 0, column);
}

static void run_rectangle(const hx_cpu_gemm *gemm, const hx_cpu_worker *worker, int64_t batch, int64_t row,
                          int64_t rows, int64_t column, int64_t columns) {
    columns = HX_MIN(columns, gemm->panels.columns - column);
    if (is_lone_row(gemm) && columns >= gemm->panels.width) {
        int64_t whole = columns - columns % gemm->panels.width;
        const int64_t stretch = gemm->runs_backward ? BACKWARD_PANELS * gemm->panels.width : whole;
        for (int64_t left = whole; left > 0; left -= stretch)
            run_lone_row(gemm, worker, column + HX_MAX(left - stretch, 0), HX_MIN(stretch, left));
        if (whole == columns) return;
        column += whole, columns -= whole;
    }
    hx_cpu_gemm_part part = {.batch = batch, .row = row, .column = column, .scratch = worker->scratch};
    part.out = hx_cpu_result_block(&gemm->epilogue, worker, row + (gemm->is_grouped ? 0 : batch * gemm->rows),
                                   column + (gemm->is_grouped ? batch * gemm->panels.columns : 0), rows, columns);
    hx_cpu_run_gemm_part(gemm, worker, &part);
}

/* A unit is one row, so a thread works on the same pixels in consecutive layers and finds them in its cache. */
static void run_by_rows(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const hx_cpu_gemm *gemm = state;
    for (int64_t unit = first, rows; unit < end; unit += rows) {
        rows = HX_MIN(gemm->rows - unit % gemm->rows, end - unit);
        run_rectangle(gemm, worker, unit / gemm->rows, unit % gemm->rows, rows, 0, gemm->panels.columns);
    }
}

/* With an odd number of panels, one of two threads would idle at the end. So each panel is then split by rows in
 * two. */
static int64_t units_per_panel(const hx_cpu_gemm *gemm) {
    return hx_ceil_div(gemm->panels.columns, gemm->panels.width) % 2 && gemm->rows >= FEWEST_SHARED_ROWS ? 2 : 1;
}

/* A unit is a panel, so each weight is read by one thread alone. */
static void run_by_panels(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const hx_cpu_gemm *gemm = state;
    int64_t width = gemm->panels.width, across = hx_ceil_div(gemm->panels.columns, width),
            parts = units_per_panel(gemm);
    for (int64_t unit = first; unit < end;) {
        int64_t batch = unit / parts / across, panel = unit / parts % across, half = gemm->rows / 2;
        int64_t whole = unit % parts ? 0 : HX_MIN(across - panel, (end - unit) / parts);
        if (whole)
            run_rectangle(gemm, worker, batch, 0, gemm->rows, panel * width, whole * width);
        else
            run_rectangle(gemm, worker, batch, unit % parts * half, unit % parts ? gemm->rows - half : half,
                          panel * width, width);
        unit += whole ? whole * parts : 1;
    }
}

void hx_cpu_add_gemm_step(hx_cpu_planner *planner, const hx_cpu_gemm *gemm) {
    int64_t across = hx_ceil_div(gemm->panels.columns, gemm->panels.width), batches = hx_shape_count(&gemm->batch);
    hx_cpu_step step = {
        .kernel = gemm->left_kind == HX_LEFT_PATCHES || gemm->left_kind == HX_LEFT_LINES ? "conv" : "gemm",
        .run = run_by_rows,
        .state = gemm,
        .state_size = sizeof *gemm,
        .units = batches * gemm->rows,
        .grain = gemm->block_rows,
        .cycles = hx_cpu_gemm_cycles(gemm),
        .scratch_bytes = hx_cpu_gemm_scratch_bytes(gemm),
    };
    bool has_wide_weights = !has_small_weights(gemm) && gemm->rows <= TALL_BLOCK_ROWS && across >= FEWEST_SHARED_PANELS;
    if (has_wide_weights || gemm->rows < FEWEST_SHARED_ROWS) {
        step.run = run_by_panels;
        step.units = batches * across * units_per_panel(gemm);
        /* Each call gathers the left matrix again and starts with a cold cache, so calls should be large. */
        step.grain = (gathers_left(gemm) ? across : FEWEST_SHARED_PANELS) * units_per_panel(gemm);
        if (is_lone_row(gemm)) step.grain *= 4; /* a call reads four panels at once */
    }
    hx_cpu_add_step(planner, &step);
}
