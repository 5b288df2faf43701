/* NONZERO and NMS, which list positions and count them. */
#include <string.h>

#include "cpu/steps/sort.h"

#define MOST_CHUNKS 32
#define FEWEST_CHUNK_FLAGS 8192
#define WORD_FLAGS 64

/* One step counts the true flags in each chunk, and the next writes each chunk's positions after the earlier ones'. */
typedef struct nonzero_step {
    const hx_node *node;
    hx_cpu_slot flags, counts, positions, found;
    int64_t length, chunk, chunks;
} nonzero_step;

/* Up to WORD_FLAGS flags as the bits of one word. */
static uint64_t flag_bits(const uint8_t *flags, int64_t count) {
    const uint64_t ones = 0x0101010101010101, low_bits = 0x7f * ones;
    uint8_t tail[WORD_FLAGS];
    if (count < WORD_FLAGS) flags = memcpy(memset(tail, 0, sizeof tail), flags, (size_t)count);
    uint64_t bits = 0;
    _Pragma("GCC unroll 2") for (int at = 0; at < WORD_FLAGS; at += 8) {
        uint64_t eight;
        memcpy(&eight, flags + at, sizeof eight);
        eight = (((eight & low_bits) + low_bits) | eight) >> 7 & ones;
        bits |= eight * 0x0102040810204080 >> 56 << at; /* the product collects each byte's low bit in the top byte */
    }
    return bits;
}

static void count_flags(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const nonzero_step *step = state;
    const uint8_t *flags = hx_cpu_address(worker, step->flags);
    int64_t *counts = hx_cpu_address(worker, step->counts);
    uint64_t *words = (uint64_t *)counts + MOST_CHUNKS;
    for (int64_t chunk = first; chunk < end; chunk++) {
        int64_t count = 0, stop = HX_MIN((chunk + 1) * step->chunk, step->length);
        for (int64_t at = chunk * step->chunk; at < stop; at += WORD_FLAGS)
            count += __builtin_popcountll(words[at / WORD_FLAGS] = flag_bits(flags + at, stop - at));
        counts[chunk] = count;
    }
}

static int64_t found_before(const nonzero_step *step, const hx_cpu_worker *worker, int64_t chunk) {
    const int64_t *counts = hx_cpu_address(worker, step->counts);
    int64_t found = 0;
    for (int64_t i = 0; i < chunk; i++) found += counts[i];
    return found;
}

static void list_flags(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const nonzero_step *step = state;
    const uint64_t *words = (const uint64_t *)hx_cpu_address(worker, step->counts) + MOST_CHUNKS;
    const int64_t capacity = step->node->attr.selection.capacity, total = found_before(step, worker, step->chunks);
    if (total > capacity && !step->node->attr.selection.stops) hx_cpu_fail(worker);
    int64_t *positions = hx_cpu_address(worker, step->positions), next = found_before(step, worker, first);
    for (int64_t at = first * step->chunk, stop = HX_MIN(end * step->chunk, step->length); at < stop;
         at += WORD_FLAGS) {
        for (uint64_t bits = words[at / WORD_FLAGS]; bits && next < capacity; bits &= bits - 1)
            positions[next++] = at + __builtin_ctzll(bits);
    }
    const int64_t found = HX_MIN(total, capacity), spare = capacity - found;
    const int64_t low = spare * first / step->chunks, high = spare * end / step->chunks;
    memset(positions + found + low, 0, (size_t)(high - low) * sizeof *positions);
    if (first == 0) *(int64_t *)hx_cpu_address(worker, step->found) = found;
}

static hx_status explain_nonzero(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    const nonzero_step *step = state;
    return hx_check_found(step->node, found_before(step, worker, step->chunks), error);
}

static void plan_nonzero(hx_cpu_planner *planner, const hx_node *node) {
    int64_t length = hx_count(node->in[0]), words = hx_ceil_div(length, WORD_FLAGS);
    nonzero_step step = {node, hx_cpu_read(planner, node->in[0]),
                         hx_cpu_temporary(planner, (size_t)(MOST_CHUNKS + words) * sizeof(int64_t)), .length = length,
                         .chunk = HX_MAX(hx_ceil_div(words, MOST_CHUNKS) * WORD_FLAGS, FEWEST_CHUNK_FLAGS)};
    step.chunks = hx_ceil_div(length, step.chunk);
    HX_ADD_STEP(planner, "nonzero", count_flags, &step, .units = step.chunks, .cycles = (double)length / 3);
    step.positions = hx_cpu_write(planner, node->out[0]);
    step.found = hx_cpu_write(planner, node->out[1]);
    HX_ADD_STEP(planner, "nonzero", list_flags, &step, .units = step.chunks, .cycles = (double)hx_count(node->out[0]),
                .explain = explain_nonzero);
}

typedef struct nms_step {
    const hx_index_kernels *kernels;
    const hx_node *node;
    hx_cpu_slot boxes, scores, count, positions, found;
} nms_step;

static int64_t *scalar_at(const hx_cpu_worker *worker, hx_cpu_slot slot) { return hx_cpu_address(worker, slot); }

/* Whether a box is kept depends on all the better ones, so this is a single unit. */
static void run_nms(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    (void)first, (void)end;
    const nms_step *step = state;
    const hx_attr *attr = &step->node->attr;
    const int64_t count = *scalar_at(worker, step->count), capacity = attr->selection.capacity;
    if (hx_check_box_count(step->node, count, NULL) != HX_OK) {
        hx_cpu_fail(worker);
        return;
    }
    const int64_t room = hx_key_room(count);
    int32_t *order = worker->scratch, *keys = order + room;
    step->kernels->float_keys(keys, hx_cpu_address(worker, step->scores), count, -1);
    hx_sort_keys(step->kernels, keys, count, order, (uint64_t *)(keys + room));

    hx_box_planes kept = {(float *)keys, room};
    int64_t *positions = memset(hx_cpu_address(worker, step->positions), 0, (size_t)capacity * sizeof *positions);
    for (int64_t rank = 0; rank < count && !(attr->selection.stops && kept.count == capacity); rank++) {
        float box[5];
        memcpy(box, (const float *)hx_cpu_address(worker, step->boxes) + 4 * (int64_t)order[rank], 4 * sizeof *box);
        box[4] = (box[2] - box[0]) * (box[3] - box[1]);
        if (step->kernels->overlaps_any(&kept, box, attr->selection.threshold)) continue;
        for (size_t i = 0; i < HX_COUNT(box); i++) kept.data[(int64_t)i * room + kept.count] = box[i];
        if (kept.count < capacity) positions[kept.count] = order[rank];
        kept.count++;
    }
    *scalar_at(worker, step->found) = kept.count;
    if (kept.count > capacity) hx_cpu_fail(worker);
}

static hx_status explain_nms(const void *state, const hx_cpu_worker *worker, hx_error *error) {
    const nms_step *step = state;
    HX_TRY(hx_check_box_count(step->node, *scalar_at(worker, step->count), error));
    return hx_check_found(step->node, *scalar_at(worker, step->found), error);
}

static void plan_nms(hx_cpu_planner *planner, const hx_node *node) {
    nms_step step = {hx_cpu_indexing(planner),           node,
                     hx_cpu_read(planner, node->in[0]),  hx_cpu_read(planner, node->in[1]),
                     hx_cpu_read(planner, node->in[2]),  hx_cpu_write(planner, node->out[0]),
                     hx_cpu_write(planner, node->out[1])};
    HX_ADD_STEP(planner, "nms", run_nms, &step, .units = 1, .explain = explain_nms,
                .scratch_bytes = 6 * (size_t)hx_key_room(hx_count(node->in[1])) * sizeof(int32_t));
}

static bool takes_selection(const hx_node *node) {
    return hx_op_has(node->op, HX_SELECTS) && !hx_node_is_quantized(node);
}

static void plan_selection(hx_cpu_planner *planner, const hx_node *node) {
    (node->op == HX_OP_NMS ? plan_nms : plan_nonzero)(planner, node);
}

const hx_cpu_family hx_selections = {takes_selection, plan_selection, .takes_two_results = true};
