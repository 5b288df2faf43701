/* Convolutions, products and attention. Every compile runs them for its check, so they are written to vectorize. */
#include <math.h>
#include <string.h>

#include "reference/kernels.h"

/* Output channels taken at a time, so that their weights stay in cache. */
#define CHANNEL_BLOCK 64

/* Float32 sums lose accuracy as they grow. So runs of this many terms are summed in float32, and the runs in double. */
#define RUN_LENGTH 1024

static void add_short_dots(float *sums, int64_t count, const float *x, const float *rows, int64_t row_stride,
                           int64_t depth) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
        const float *row = rows + i * row_stride;
        float first = 0, second = 0, third = 0, fourth = 0;
#pragma omp simd reduction(+ : first, second, third, fourth)
        for (int64_t k = 0; k < depth; k++) {
            first += x[k] * row[k];
            second += x[k] * row[k + row_stride];
            third += x[k] * row[k + 2 * row_stride];
            fourth += x[k] * row[k + 3 * row_stride];
        }
        sums[i] += first;
        sums[i + 1] += second;
        sums[i + 2] += third;
        sums[i + 3] += fourth;
    }
    for (; i < count; i++) {
        float sum = 0;
        for (int64_t k = 0; k < depth; k++) sum += x[k] * rows[i * row_stride + k];
        sums[i] += sum;
    }
}

/* Adds the dot product of x and row i to sums[i], for `count` rows that lie `row_stride` apart. */
static void add_dots(float *sums, int64_t count, const float *x, const float *rows, int64_t row_stride, int64_t depth) {
    if (depth <= RUN_LENGTH) {
        add_short_dots(sums, count, x, rows, row_stride, depth);
        return;
    }
    for (int64_t first = 0; first < count; first += CHANNEL_BLOCK) {
        int64_t taken = HX_MIN(CHANNEL_BLOCK, count - first);
        double totals[CHANNEL_BLOCK] = {0};
        for (int64_t k = 0; k < depth; k += RUN_LENGTH) {
            float run[CHANNEL_BLOCK] = {0};
            add_short_dots(run, taken, x + k, rows + first * row_stride + k, row_stride, HX_MIN(RUN_LENGTH, depth - k));
            for (int64_t i = 0; i < taken; i++) totals[i] += run[i];
        }
        for (int64_t i = 0; i < taken; i++) sums[first + i] += (float)totals[i];
    }
}

/* out = factors * matrix, for a matrix [depth, columns]. */
static void mix_rows(float *out, int64_t columns, const float *factors, int64_t depth, const float *matrix) {
    enum { COLUMN_BLOCK = 512 };
    for (int64_t first = 0; first < columns; first += COLUMN_BLOCK) {
        int64_t taken = HX_MIN(COLUMN_BLOCK, columns - first);
        float *run = out + first;
        double totals[COLUMN_BLOCK];
        memset(totals, 0, taken * sizeof *totals);
        for (int64_t start = 0; start < depth; start += RUN_LENGTH) {
            memset(run, 0, taken * sizeof *run);
            for (int64_t k = start; k < HX_MIN(start + RUN_LENGTH, depth); k++) {
                const float *row = matrix + k * columns + first, factor = factors[k];
#pragma omp simd
                for (int64_t i = 0; i < taken; i++) run[i] += factor * row[i];
            }
            for (int64_t i = 0; i < taken; i++) totals[i] += run[i];
        }
        for (int64_t i = 0; i < taken; i++) run[i] = (float)totals[i];
    }
}

static void start_from_bias(const hx_plain_call *call) {
    int64_t count = hx_count(call->node->out[0]), channels = hx_dim(call->node->out[0], -1);
    float *out = call->out[0];
    if (call->node->input_count < 3)
        memset(out, 0, count * sizeof *out);
    else
        for (int64_t first = 0; first < count; first += channels)
            memcpy(out + first, call->in[2], channels * sizeof *out);
}

/* For a kernel with very many taps, such as a long audio filter: sums each result separately, in double precision. */
static void convolve_by_result(const hx_plain_call *call, const hx_sliding *sliding) {
    const hx_node *node = call->node;
    int64_t groups = call->attr->window.groups, depth = hx_dim(node->in[1], -1), channels = hx_dim(node->in[1], 0);
    for (int64_t at = 0; at < hx_count(node->out[0]); at++) {
        int64_t channel = at % channels, anchor = at / channels % sliding->anchors,
                group = channel / (channels / groups);
        int64_t first_pixel = at / channels / sliding->anchors * sliding->pixels;
        const float *weights = (const float *)call->in[1] + channel * sliding->taps * depth;
        double total = 0;
        for (int64_t tap = 0; tap < sliding->taps; tap++, weights += depth) {
            int64_t pixel = hx_sliding_pixel(sliding, anchor, tap);
            if (pixel < 0) continue;
            const float *x = (const float *)call->in[0] + ((first_pixel + pixel) * groups + group) * depth;
            for (int64_t k = 0; k < depth; k++) total += (double)x[k] * weights[k];
        }
        ((float *)call->out[0])[at] += (float)total;
    }
}

hx_status hx_plain_conv(const hx_plain_call *call) {
    const hx_node *node = call->node;
    hx_sliding sliding = hx_sliding_of(node);
    bool transposed = node->op == HX_OP_CONV_TRANSPOSE;
    int64_t groups = call->attr->window.groups, depth = hx_dim(node->in[1], -1);
    int64_t channels = hx_dim(node->in[1], 0), per_group = channels / groups, filter = sliding.taps * depth;
    start_from_bias(call);
    if (sliding.taps > HX_MOST_FLOAT_TERMS && !transposed) {
        convolve_by_result(call, &sliding);
        return HX_OK;
    }
    for (int64_t image = 0; image < hx_dim(node->in[0], 0); image++) {
        for (int64_t tap = 0; tap < sliding.taps; tap++) {
            for (int64_t anchor = 0; anchor < sliding.anchors; anchor++) {
                int64_t pixel = hx_sliding_pixel(&sliding, anchor, tap);
                if (pixel < 0) continue;
                int64_t at_pixel = image * sliding.pixels + pixel, at_anchor = image * sliding.anchors + anchor;
                const float *x = (const float *)call->in[0] + (transposed ? at_anchor : at_pixel) * groups * depth;
                const float *weights = (const float *)call->in[1] + tap * depth;
                float *out = (float *)call->out[0] + (transposed ? at_pixel : at_anchor) * channels;
                for (int64_t group = 0; group < groups; group++)
                    add_dots(out + group * per_group, per_group, x + group * depth,
                             weights + group * per_group * filter, filter, depth);
            }
        }
    }
    return HX_OK;
}

hx_status hx_plain_linear(const hx_plain_call *call) {
    int64_t channels = hx_dim(call->node->in[1], 0), depth = hx_dim(call->node->in[1], 1);
    int64_t rows = hx_count(call->node->out[0]) / channels;
    start_from_bias(call);
    for (int64_t first = 0; first < channels; first += CHANNEL_BLOCK)
        for (int64_t row = 0; row < rows; row++)
            add_dots((float *)call->out[0] + row * channels + first, HX_MIN(CHANNEL_BLOCK, channels - first),
                     (const float *)call->in[0] + row * depth, (const float *)call->in[1] + first * depth, depth,
                     depth);
    return HX_OK;
}

/* Computes the result row at offset `first`, from the left row at offset `left` and the matrix at offset `right`. */
static void multiply_row(const hx_plain_call *call, int64_t first, int64_t left, int64_t right) {
    const hx_node *node = call->node;
    bool flip_left = call->attr->matmul.transpose_a, flip_right = call->attr->matmul.transpose_b;
    int64_t columns = hx_dim(node->out[0], -1), depth = hx_dim(node->in[0], flip_left ? -2 : -1);
    int64_t left_step = flip_left ? hx_dim(node->out[0], -2) : 1;
    int64_t depth_step = flip_right ? 1 : columns, column_step = flip_right ? depth : 1;
    if (call->dtype == HX_F64) {
        const double *x = (const double *)call->in[0] + left, *y = (const double *)call->in[1] + right;
        for (int64_t column = 0; column < columns; column++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++) sum += x[k * left_step] * y[k * depth_step + column * column_step];
            ((double *)call->out[0])[first + column] = sum;
        }
        return;
    }
    if (call->dtype != HX_F32) {
        for (int64_t column = 0; column < columns; column++) {
            uint64_t sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += (uint64_t)hx_load_int(call->dtype, call->in[0], left + k * left_step) *
                       (uint64_t)hx_load_int(call->dtype, call->in[1], right + k * depth_step + column * column_step);
            hx_store_int(call->dtype, call->out[0], first + column, (int64_t)sum);
        }
        return;
    }
    const float *matrix = (const float *)call->in[1] + right;
    float *out = (float *)call->out[0] + first, *row = call->scratch;
    for (int64_t k = 0; k < depth; k++) row[k] = ((const float *)call->in[0])[left + k * left_step];
    memset(out, 0, columns * sizeof *out);
    if (flip_right)
        add_dots(out, columns, row, matrix, depth, depth);
    else
        mix_rows(out, columns, row, depth, matrix);
}

hx_status hx_plain_matmul(const hx_plain_call *call) {
    const hx_node *node = call->node;
    hx_shape rows = node->out[0]->type.shape;
    int row_axis = rows.rank - 2;
    hx_walk walk = {0};
    for (int i = 0; i < 2; i++) hx_broadcast_strides(&node->in[i]->type.shape, &rows, walk.strides[i]);
    walk.strides[0][row_axis] = call->attr->matmul.transpose_a ? 1 : hx_dim(node->in[0], -1);
    walk.strides[1][row_axis] = 0;
    int64_t columns = rows.dims[--rows.rank], count = hx_shape_count(&rows);
    hx_walk_start(&walk, &rows);
    for (int64_t first = 0; first < count; first += walk.length, hx_walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i++)
            multiply_row(call, (first + i) * columns, walk.offset[0] + i * walk.step[0],
                         walk.offset[1] + i * walk.step[1]);
    return HX_OK;
}

/* Computes softmax(scores) * values. */
static void attend(float *out, int64_t width, float *scores, int64_t keys, const float *values) {
    float largest = -INFINITY;
    for (int64_t key = 0; key < keys; key++) largest = hx_real_binary(HX_OP_MAX, largest, scores[key]);
    memset(out, 0, width * sizeof *out);
    if (largest == -INFINITY) return;
    double total = 0;
    for (int64_t key = 0; key < keys; key++) {
        scores[key] = expf(scores[key] - largest);
        total += scores[key];
    }
    for (int64_t key = 0; key < keys; key++) scores[key] = (float)(scores[key] / total);
    mix_rows(out, width, scores, keys, values);
}

hx_status hx_plain_attention(const hx_plain_call *call) {
    const hx_node *node = call->node;
    int64_t heads = hx_dim(node->in[0], 1), queries = hx_dim(node->in[0], 2), depth = hx_dim(node->in[0], 3);
    int64_t keys = hx_dim(node->in[1], 2), width = hx_dim(node->in[2], 3), sharing = heads / hx_dim(node->in[1], 1);
    int64_t mask_strides[HX_MAX_RANK] = {0};
    const float *mask = node->input_count > 3 ? call->in[3] : NULL;
    if (mask) hx_broadcast_strides(&node->in[3]->type.shape, &node->in[0]->type.shape, mask_strides);

    float *scores = call->scratch;
    for (int64_t row = 0; row < hx_count(node->out[0]) / width; row++) {
        int64_t head = row / queries, query = row % queries, first_key = head / sharing * keys;
        int64_t seen = call->attr->attention.causal ? HX_MIN(query + 1, keys) : keys;
        int64_t mask_row = head / heads * mask_strides[0] + head % heads * mask_strides[1] + query * mask_strides[2];
        memset(scores, 0, seen * sizeof *scores);
        add_dots(scores, seen, (const float *)call->in[0] + row * depth, (const float *)call->in[1] + first_key * depth,
                 depth, depth);
        for (int64_t key = 0; key < seen; key++)
            scores[key] =
                scores[key] * call->attr->attention.scale + (mask ? mask[mask_row + key * mask_strides[3]] : 0);
        attend((float *)call->out[0] + row * width, width, scores, seen,
               (const float *)call->in[2] + first_key * width);
    }
    return HX_OK;
}
