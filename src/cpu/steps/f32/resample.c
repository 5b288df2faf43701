/* A unit is a tile of the result: a strip of rows, and a range of pixels. Vectors run along the channels. If those are
 * too few, the strip is transposed so that its rows lie side by side and fill the vectors. */
#include "cpu/steps/f32/resample.h"

#define TILE_FLOATS 4096 /* of a tile's input or result, so that both stay in the first-level cache */
#define FEWEST_TILE_PIXELS 16

typedef struct span {
    int64_t first, count;
} span;

typedef struct resample_step {
    hx_cpu_resampling is;
    const hx_index_kernels *kernels;
    const span *spans; /* the input pixels that each tile of a row reads; its positions count from the first */
    int64_t all_rows, strip_rows, tile_pixels, tiles;
    int64_t buffer_floats, pixel_stride, fewest_turned;
    hx_cpu_epilogue epilogue; /* all zero if nothing is fused */
} resample_step;

bool hx_cpu_new_taps(hx_cpu_planner *planner, int64_t taps, int64_t results, hx_cpu_taps *table) {
    const size_t room = (size_t)(taps * results) + HX_KEY_BLOCK;
    *table = (hx_cpu_taps){hx_cpu_plan_memory(planner, room, sizeof(int32_t)),
                           hx_cpu_plan_memory(planner, room, sizeof(float)), taps, results};
    return table->positions && table->weights;
}

static hx_tap_table taps_from(const hx_cpu_taps *taps, int64_t result) {
    return (hx_tap_table){
        taps->positions + result, taps->weights + result, taps->taps, {1, taps->results}, {1, taps->results}};
}

/* The tile's input after the vertical pass, which is in `buffer` unless there is nothing to blend. */
static hx_source_block blend_down(const resample_step *step, const float *in, int64_t row, hx_block buffer) {
    const hx_cpu_taps *down = &step->is.down;
    const int64_t line = step->is.width * step->is.channels;
    if (!down->taps) return (hx_source_block){in + row * line, line};
    for (int64_t done = 0, count; done < buffer.rows; done += count) {
        const int64_t image = (row + done) / down->results, first = (row + done) % down->results;
        const hx_source_block rows = {in + image * step->is.rows * line, line};
        if (buffer.rows == 1 && down->taps == 1) return (hx_source_block){rows.data + down->positions[first] * line};
        const hx_tap_table table = taps_from(down, first);
        count = HX_MIN(buffer.rows - done, down->results - first);
        step->kernels->blend_rows(&(hx_block){buffer.data + done * buffer.stride, buffer.stride, count, buffer.columns},
                                  &rows, &table);
    }
    return (hx_source_block){buffer.data, buffer.stride};
}

static void copy_floats(const resample_step *step, const hx_block *to, const float *from, int64_t row_step,
                        int64_t column_step) {
    step->kernels->copy_matrix(&(hx_matrix_copy){(char *)to->data,
                                                 (const char *)from,
                                                 to->rows,
                                                 to->columns,
                                                 sizeof(float),
                                                 {to->stride, 1},
                                                 {row_step, column_step}});
}

/* `out` has a row for each of the strip's, and `in` has `floats` in each. */
static void blend_across(const resample_step *step, const hx_block *out, const hx_source_block *in, int64_t floats,
                         int64_t pixel, float *buffers) {
    const int64_t channels = step->is.channels, pixels = out->columns / channels, repeats = step->is.repeats;
    const hx_tap_table table = taps_from(&step->is.across, pixel);
    if (repeats) {
        const int64_t merged = in->stride == floats && out->stride == pixels ? out->rows : 1;
        for (int64_t row = 0; row < out->rows; row += merged)
            copy_floats(step, &(hx_block){out->data + row * out->stride, repeats, merged * floats, repeats},
                        in->data + row * in->stride, 1, 0);
    } else if (out->rows >= step->fewest_turned) {
        const hx_block turned = {buffers + step->buffer_floats, out->rows, floats, out->rows};
        const hx_block blended = {buffers, channels * out->rows, pixels, channels * out->rows};
        copy_floats(step, &turned, in->data, 1, in->stride);
        step->kernels->blend_rows(&blended, &(hx_source_block){turned.data, blended.stride}, &table);
        copy_floats(step, out, blended.data, 1, out->rows);
    } else if (channels == 1) {
        step->kernels->blend_columns(out, in, 1, &table);
    } else {
        for (int64_t row = 0; row < out->rows; row++)
            step->kernels->blend_rows(&(hx_block){out->data + row * out->stride, step->pixel_stride, pixels, channels},
                                      &(hx_source_block){in->data + row * in->stride, channels}, &table);
    }
}

static void run_resample(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const resample_step *step = state;
    const int64_t channels = step->is.channels, results = step->is.across.results;
    atomic_bool *not_finite = hx_cpu_address(worker, step->is.not_finite);
    for (int64_t unit = first; unit < end; unit++) {
        const int64_t row = unit / step->tiles * step->strip_rows, tile = unit % step->tiles,
                      pixel = tile * step->tile_pixels;
        const int64_t rows = HX_MIN(step->strip_rows, step->all_rows - row),
                      floats = step->spans[tile].count * channels;
        const int64_t pixels = HX_MIN(step->tile_pixels, results - pixel), at = row * results + pixel;
        const float *start = hx_cpu_view_floats(worker, &step->is.in) + step->spans[tile].first * channels;
        const hx_source_block in = blend_down(step, start, row, (hx_block){worker->scratch, floats, rows, floats});
        const hx_block out = {(float *)hx_cpu_address(worker, step->is.out) + at * step->pixel_stride,
                              results * step->pixel_stride, rows, pixels * channels};
        blend_across(step, &out, &in, floats, pixel, worker->scratch);
        for (int64_t i = 0; i < rows && (not_finite || step->epilogue.kernels); i++) {
            const hx_block line = {out.data + i * out.stride, step->pixel_stride, pixels, channels};
            if (!not_finite)
                hx_cpu_finish_block(&step->epilogue, worker, &line, at + i * results, 0);
            else if (!step->kernels->is_finite(line.data, out.columns))
                atomic_store_explicit(not_finite, true, memory_order_relaxed);
        }
    }
}

/* Finds each tile's span, and makes its positions count from there. Returns the longest span. */
static int64_t find_spans(const resample_step *step, span *spans) {
    const hx_cpu_taps *across = &step->is.across;
    int64_t longest = 0;
    for (int64_t tile = 0; tile < step->tiles; tile++) {
        int64_t first = tile * step->tile_pixels, count = HX_MIN(step->tile_pixels, across->results - first);
        int64_t low = step->is.width - 1, high = 0;
        for (int pass = 0; pass < 2; pass++) {
            for (int64_t i = 0; i < across->taps * count; i++) {
                int32_t *position = &across->positions[i / count * across->results + first + i % count];
                if (*position < 0) continue;
                if (pass == 1) {
                    *position -= (int32_t)low;
                } else {
                    low = HX_MIN(low, *position);
                    high = HX_MAX(high, *position);
                }
            }
        }
        spans[tile] = (span){low, HX_MAX(high - low, 0) + 1};
        longest = HX_MAX(longest, spans[tile].count);
    }
    return longest;
}

void hx_cpu_add_resampling(hx_cpu_planner *planner, const hx_cpu_resampling *resampling, const hx_value *fused) {
    const int64_t lanes = hx_cpu_floats(planner)->lanes, channels = resampling->channels,
                  results = resampling->across.results;
    const bool is_narrow = channels < lanes;
    resample_step step = {*resampling,
                          hx_cpu_indexing(planner),
                          .pixel_stride = channels,
                          .all_rows = resampling->images *
                                      (resampling->down.taps ? resampling->down.results : resampling->rows),
                          .strip_rows = is_narrow ? (channels == 1 ? 4 : 2) * lanes : 1,
                          .fewest_turned = is_narrow ? 4 : INT64_MAX};
    if (channels > 1) step.is.repeats = 0;
    if (fused && !is_narrow) {
        hx_cpu_find_epilogue(planner, fused, HX_ENDS_PLAIN, &step.epilogue);
        hx_cpu_take_epilogue(planner, &step.epilogue, true);
        step.is.out = step.epilogue.out;
        step.pixel_stride = step.epilogue.out_stride;
    } else if (fused) {
        step.is.out = hx_cpu_write(planner, fused);
    }
    step.strip_rows = HX_MIN(step.strip_rows, step.all_rows);
    int64_t widest =
        HX_MAX(TILE_FLOATS / step.strip_rows / channels / hx_ceil_div(resampling->width, results), FEWEST_TILE_PIXELS);
    int64_t multiple = lanes * HX_MAX(step.is.repeats, 1);
    step.tile_pixels = HX_MIN(hx_ceil_div(hx_even_block(results, widest), multiple) * multiple, results);
    step.tiles = hx_ceil_div(results, step.tile_pixels);
    span *spans = hx_cpu_plan_memory(planner, (size_t)step.tiles, sizeof *spans);
    if (!spans) return;
    step.spans = spans;
    int64_t longest = find_spans(&step, spans);
    step.buffer_floats = hx_aligned_floats(HX_MAX(longest, step.tile_pixels) * channels * step.strip_rows);
    double terms =
        (double)(resampling->width * (resampling->down.taps + is_narrow) + results * (resampling->across.taps + 1));
    HX_ADD_STEP(
        planner, "resize", run_resample, &step, .units = hx_ceil_div(step.all_rows, step.strip_rows) * step.tiles,
        .cycles = terms * (double)(step.all_rows * channels) * 1.5 / (double)lanes,
        .scratch_bytes = (size_t)step.buffer_floats * sizeof(float) * (is_narrow ? 2 : resampling->down.taps > 0));
}
