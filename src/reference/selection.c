/* NONZERO, NMS, ROI_ALIGN and CHECK: the ops for results whose length depends on the data. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reference/kernels.h"

/* A candidate is tested against this many kept boxes at a time, and the test stops at the first batch that overlaps. */
enum { BOXES_AT_A_TIME = 32 };

hx_status hx_check_found(const hx_node *node, int64_t found, hx_error *error) {
    if (found <= node->attr.selection.capacity) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT,
                   "it selects %" PRId64 " items, but the program has room for %" PRId64
                   ": compile with a larger --capacity, or keep only the first few in the model, as in keep[:100]",
                   found, node->attr.selection.capacity);
}

static hx_status finish_selection(const hx_plain_call *call, int64_t found) {
    int64_t capacity = call->attr->selection.capacity;
    HX_TRY(hx_check_found(call->node, found, call->error));
    memset((int64_t *)call->out[0] + found, 0, (size_t)(capacity - found) * sizeof(int64_t));
    *(int64_t *)call->out[1] = found;
    return HX_OK;
}

static int64_t most_to_find(const hx_plain_call *call) {
    return call->attr->selection.stops ? call->attr->selection.capacity : INT64_MAX;
}

hx_status hx_plain_nonzero(const hx_plain_call *call) {
    const uint8_t *flags = call->in[0];
    int64_t *positions = call->out[0], capacity = call->attr->selection.capacity, most = most_to_find(call), found = 0;
    for (int64_t i = 0, count = hx_count(call->node->in[0]); i < count && found < most; i++) {
        if (!flags[i]) continue;
        if (found < capacity) positions[found] = i;
        found++;
    }
    return finish_selection(call, found);
}

hx_status hx_check_box_count(const hx_node *node, int64_t count, hx_error *error) {
    if (count >= 0 && count <= hx_dim(node->in[node->op == HX_OP_ROI_ALIGN], 0)) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "the count of boxes, %" PRId64 ", is out of range", count);
}

static hx_status read_row_count(const hx_plain_call *call, int64_t *out_count) {
    *out_count = *(const int64_t *)call->in[2];
    return hx_check_box_count(call->node, *out_count, call->error);
}

/* A sort key that is larger for a higher score. NaN ranks highest, and among equal scores the earlier box wins. */
static uint64_t rank_key(float score, int64_t index) {
    uint32_t bits = 0;
    if (score != 0) memcpy(&bits, &score, sizeof bits);
    bits = isnan(score) ? UINT32_MAX : bits >> 31 ? ~bits : bits | 1u << 31;
    return (uint64_t)bits << 32 | (UINT32_MAX - (uint32_t)index);
}

static void sift_key_down(uint64_t *heap, int64_t count, int64_t parent) {
    uint64_t moving = heap[parent];
    for (int64_t child = 2 * parent + 1; child < count; parent = child, child = 2 * child + 1) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < moving) break;
        heap[parent] = heap[child];
    }
    heap[parent] = moving;
}

typedef struct kept_boxes {
    float *left, *top, *right, *bottom, *area;
    int64_t count;
} kept_boxes;

static bool overlaps_any(const kept_boxes *kept, const float *box, float area, float threshold) {
    float left = box[0], top = box[1], right = box[2], bottom = box[3];
    int overlaps = 0;
    for (int64_t first = 0; first < kept->count && !overlaps; first += BOXES_AT_A_TIME) {
        int64_t end = HX_MIN(first + BOXES_AT_A_TIME, kept->count);
#pragma omp simd reduction(| : overlaps)
        for (int64_t i = first; i < end; i++) {
            float x1 = kept->left[i], y1 = kept->top[i], x2 = kept->right[i], y2 = kept->bottom[i];
            float width = HX_MIN(right, x2) - HX_MAX(left, x1), height = HX_MIN(bottom, y2) - HX_MAX(top, y1);
            /* (x + |x|) / 2 is max(x, 0) without a branch, so the loop vectorizes. */
            float shared = 0.25f * (width + fabsf(width)) * (height + fabsf(height));
            overlaps |= shared / (kept->area[i] + area - shared) > threshold;
        }
    }
    return overlaps;
}

/* Candidates come from a heap, best first, so stopping early also skips the rest of the sort. */
hx_status hx_plain_nms(const hx_plain_call *call) {
    const float *boxes = call->in[0], *scores = call->in[1];
    int64_t *chosen = call->out[0], most = most_to_find(call), count;
    HX_TRY(read_row_count(call, &count));
    uint64_t *heap = call->scratch;
    float *planes = (float *)(heap + count);
    kept_boxes kept = {planes, planes + count, planes + 2 * count, planes + 3 * count, planes + 4 * count};
    for (int64_t i = 0; i < count; i++) heap[i] = rank_key(scores[i], i);
    for (int64_t i = count / 2 - 1; i >= 0; i--) sift_key_down(heap, count, i);

    for (int64_t left = count; left > 0 && kept.count < most;) {
        int64_t index = UINT32_MAX - (uint32_t)heap[0];
        heap[0] = heap[--left];
        sift_key_down(heap, left, 0);
        const float *box = boxes + 4 * index;
        float area = (box[2] - box[0]) * (box[3] - box[1]);
        if (overlaps_any(&kept, box, area, call->attr->selection.threshold)) continue;
        int64_t at = kept.count++;
        kept.left[at] = box[0];
        kept.top[at] = box[1];
        kept.right[at] = box[2];
        kept.bottom[at] = box[3];
        kept.area[at] = area;
        if (at < call->attr->selection.capacity) chosen[at] = index;
    }
    return finish_selection(call, kept.count);
}

hx_box_side hx_box_side_of(const hx_node *node, const float *box, int axis, float *weights) {
    const hx_attr *attr = &node->attr;
    float offset = attr->roi.aligned ? 0.5f : 0, start = box[2 - axis] * attr->roi.scale - offset;
    float size = box[4 - axis] * attr->roi.scale - offset - start;
    float bin_size = (attr->roi.aligned ? size : HX_MAX(1, size)) / (float)attr->roi.size[axis];
    return (hx_box_side){start, bin_size, attr->roi.samples ? (float)attr->roi.samples : ceilf(bin_size),
                         hx_dim(node->in[0], 1 + axis), weights};
}

void hx_weigh_bin(const hx_node *node, hx_box_side *side, int64_t bin) {
    memset(side->weights, 0, (size_t)side->pixels * sizeof(float));
    side->first = side->pixels;
    side->end = 0;
    float start = side->start + (float)bin * side->bin_size, skipped = 0, count = side->samples;
    if (!node->attr.roi.samples && count > 1) {
        /* Samples are over half a pixel apart, so few land on the image, however large the box. Skip the others. */
        skipped = fmaxf(floorf((-1 - start) / side->bin_size * count) - 1, 0);
        count = fminf(count - skipped, 2 * (float)side->pixels + 8);
    }
    for (int64_t i = 0; (float)i < count; i++) {
        float position = start + (skipped + (float)i + 0.5f) * side->bin_size / side->samples;
        if (!(position >= -1 && position <= (float)side->pixels)) continue;
        position = HX_MAX(position, 0);
        int64_t low = HX_MIN((int64_t)position, side->pixels - 1), high = HX_MIN(low + 1, side->pixels - 1);
        float fraction = low < high ? position - (float)low : 0;
        side->weights[low] += (1 - fraction) / side->samples;
        side->weights[high] += fraction / side->samples;
        side->first = HX_MIN(side->first, low);
        side->end = HX_MAX(side->end, high + 1);
    }
}

static void pool_bin(const float *image, const hx_box_side *rows, const hx_box_side *columns, int64_t channels,
                     float *out) {
    for (int64_t y = rows->first; y < rows->end; y++) {
        for (int64_t x = columns->first; x < columns->end; x++) {
            float weight = rows->weights[y] * columns->weights[x];
            const float *pixel = image + (y * columns->pixels + x) * channels;
            if (weight == 0) continue;
#pragma omp simd
            for (int64_t c = 0; c < channels; c++) out[c] += weight * pixel[c];
        }
    }
}

hx_status hx_check_box_image(const hx_node *node, const float *boxes, int64_t index, hx_error *error) {
    double image = boxes[5 * index];
    if (image > -1 && image < (double)hx_dim(node->in[0], 0)) return HX_OK;
    return hx_fail(error, HX_BAD_INPUT, "box %" PRId64 " is for image %g, but there are %" PRId64, index, image,
                   hx_dim(node->in[0], 0));
}

hx_status hx_plain_roi_align(const hx_plain_call *call) {
    const hx_value *images = call->node->in[0];
    int64_t height = hx_dim(images, 1), width = hx_dim(images, 2), channels = hx_dim(images, 3), count;
    HX_TRY(read_row_count(call, &count));
    float *out = memset(call->out[0], 0, (size_t)hx_count(call->node->out[0]) * sizeof(float));
    for (int64_t i = 0; i < count; i++) {
        const float *box = (const float *)call->in[1] + 5 * i;
        HX_TRY(hx_check_box_image(call->node, call->in[1], i, call->error));
        const float *image = (const float *)call->in[0] + (int64_t)box[0] * height * width * channels;
        hx_box_side rows = hx_box_side_of(call->node, box, 0, call->scratch),
                    columns = hx_box_side_of(call->node, box, 1, rows.weights + height);
        for (int64_t y = 0; y < call->attr->roi.size[0]; y++) {
            hx_weigh_bin(call->node, &rows, y);
            for (int64_t x = 0; x < call->attr->roi.size[1]; x++, out += channels) {
                hx_weigh_bin(call->node, &columns, x);
                pool_bin(image, &rows, &columns, channels, out);
            }
        }
    }
    return HX_OK;
}

hx_status hx_plain_check(const hx_plain_call *call) {
    static const char *const failures[] = {
        [HX_CHECK_INDEX] = "an index is out of range for the number of items that were selected",
        [HX_CHECK_LENGTH] = "the number of items that were selected does not fit what is done with them"};
    if (!*(const uint8_t *)call->in[1] && hx_is_assertion(call->node))
        return hx_fail(call->error, HX_BAD_INPUT, "an assertion fails: %.*s",
                       (int)HX_MIN(hx_count(call->node->in[0]), (int64_t)sizeof call->error->message),
                       (const char *)call->in[0]);
    if (!*(const uint8_t *)call->in[1])
        return hx_fail(call->error, HX_BAD_INPUT, "%s", failures[call->attr->check.what]);
    memcpy(call->out[0], call->in[0], hx_bytes(call->node->out[0]));
    return HX_OK;
}
