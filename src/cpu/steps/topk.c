/* TOPK, which is also the sort. A unit is one lane along the axis. Its elements become int32 keys, least first.
 *
 * For a small k, the keys are dealt into a few times k groups. At least k keys are no larger than the kth least of the
 * groups' minima, and usually few more are, so only those are sorted. A 64-bit element's key is the top of its distance
 * from the lane's least, and elements whose keys tie are then sorted again by the bits that were dropped. */
#include <string.h>

#include "cpu/steps/sort.h"

typedef struct topk_step {
    const hx_index_kernels *kernels;
    hx_cpu_view in;
    hx_shape lanes; /* the operand's shape, with 1 along the axis */
    hx_cpu_slot values, indices;
    int64_t length, stride, inner, k, size;
    int64_t groups; /* 0 to sort the whole lane */
    int64_t most_to_sort;
    hx_dtype dtype;
    int32_t flip; /* all ones if the largest come first */
    bool has_wide_indices;
} topk_step;

typedef struct lane {
    const char *data;
    int32_t *keys, *order, *chosen, *chosen_keys;
    uint64_t *spare;
    uint64_t least; /* of the wide keys */
    int dropped_bits;
} lane;

/* A key that orders int64 or float64 elements exactly. */
static inline uint64_t wide_key(const topk_step *step, const lane *l, int64_t position) {
    const uint64_t top = (uint64_t)1 << 63, infinity = (uint64_t)0x7ff << 52;
    uint64_t bits;
    memcpy(&bits, l->data + position * step->stride * 8, sizeof bits);
    if (step->dtype == HX_F64) bits = (bits & ~top) > infinity ? infinity + 1 : bits & top ? top - bits : bits;
    return bits ^ top ^ (uint64_t)(int64_t)step->flip;
}

static int32_t signed_key(uint64_t bits) { return (int32_t)((uint32_t)bits ^ 1U << 31); }

static void make_wide_keys(const topk_step *step, lane *l) {
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < step->length; i++) {
        uint64_t key = wide_key(step, l, i);
        least = HX_MIN(least, key);
        most = HX_MAX(most, key);
    }
    l->least = least;
    l->dropped_bits = 32 - __builtin_clzll((most - least) | UINT32_MAX);
    for (int64_t i = 0; i < step->length; i++)
        l->keys[i] = signed_key((wide_key(step, l, i) - least) >> l->dropped_bits);
}

static void make_keys(const topk_step *step, lane *l) {
    if (step->size == 8) {
        make_wide_keys(step, l);
    } else if (step->dtype != HX_F32) {
        for (int64_t i = 0; i < step->length; i++)
            l->keys[i] = (int32_t)hx_load_int(step->dtype, l->data + i * step->stride * step->size, 0) ^ step->flip;
    } else {
        if (step->stride != 1)
            step->kernels->move_runs(
                &(hx_runs){(char *)l->keys, l->data, 4, step->stride * 4, .count = step->length, .bytes = 4});
        step->kernels->float_keys(l->keys, step->stride == 1 ? (const void *)l->data : l->keys, step->length,
                                  step->flip);
    }
}

/* Sorts `count` positions by their entries of `chosen_keys`. */
static void sort_positions(const topk_step *step, const lane *l, int32_t *positions, int64_t count) {
    hx_sort_keys(step->kernels, l->chosen_keys, count, l->order, l->spare);
    for (int64_t i = 0; i < count; i++) l->order[i] = positions[l->order[i]];
    memcpy(positions, l->order, (size_t)count * sizeof *positions);
}

/* Lists the positions of k or more of the least keys in `chosen`, in order, and returns their number. */
static int64_t choose_least(const topk_step *step, const lane *l) {
    const hx_index_kernels *kernels = step->kernels;
    int64_t padded = (int64_t)hx_round_up((size_t)step->length, HX_KEY_BLOCK);
    for (int64_t i = step->length; i < padded; i++) l->keys[i] = INT32_MAX;
    kernels->least_keys(l->chosen_keys, step->groups, l->keys, padded);
    hx_sort_keys(kernels, l->chosen_keys, step->groups, l->order, l->spare);
    int32_t bound = l->chosen_keys[l->order[step->k - 1]];
    int64_t count = kernels->keys_up_to(l->chosen, l->keys, padded, bound, l->dropped_bits ? padded : step->k);
    while (l->chosen[count - 1] >= step->length) count--;
    for (int64_t i = 0; i < count; i++) l->chosen_keys[i] = l->keys[l->chosen[i]];
    sort_positions(step, l, l->chosen, count);
    return count;
}

static void break_ties(const topk_step *step, const lane *l, int64_t count) {
    for (int64_t first = 0, end = 1; first < step->k; first = end++) {
        while (end < count && l->keys[l->chosen[end]] == l->keys[l->chosen[first]]) end++;
        if (end - first == 1) continue;
        for (int64_t i = first; i < end; i++)
            l->chosen_keys[i - first] =
                signed_key((wide_key(step, l, l->chosen[i]) - l->least) << (32 - l->dropped_bits));
        sort_positions(step, l, l->chosen + first, end - first);
    }
}

static void run_topk(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const topk_step *step = state;
    const int64_t room = hx_key_room(step->most_to_sort), size = step->size, inner = step->inner;
    lane l = {.spare = worker->scratch};
    l.order = (int32_t *)(l.spare + 2 * room);
    l.chosen = l.order + room;
    l.chosen_keys = l.chosen + room;
    l.keys = l.chosen_keys + room;
    for (int64_t unit = first; unit < end; unit++) {
        int64_t offset = step->in.offset + hx_strides_offset(&step->lanes, step->lanes.rank, step->in.strides, unit);
        l.data = (const char *)hx_cpu_address(worker, step->in.slot) + offset * size;
        make_keys(step, &l);
        int64_t count = step->length, start = unit / inner * step->k * inner + unit % inner;
        if (step->groups)
            count = choose_least(step, &l);
        else
            hx_sort_keys(step->kernels, l.keys, count, l.chosen, l.spare);
        if (l.dropped_bits) break_ties(step, &l, count);

        step->kernels->move_runs(&(hx_runs){(char *)hx_cpu_address(worker, step->values) + start * size, l.data,
                                            inner * size, step->stride * size, NULL, l.chosen, step->k, size});
        void *indices = hx_cpu_address(worker, step->indices);
        for (int64_t i = 0; i < step->k; i++) {
            if (step->has_wide_indices)
                ((int64_t *)indices)[start + i * inner] = l.chosen[i];
            else
                ((int32_t *)indices)[start + i * inner] = l.chosen[i];
        }
    }
}

static bool takes_topk(const hx_node *node) {
    return node->op == HX_OP_TOPK && !hx_node_is_quantized(node) &&
           hx_dim(node->in[0], node->attr.select.axis) <= INT32_MAX / 2;
}

/* More groups leave fewer keys to sort, but their minima are sorted too. */
static int64_t group_count(int64_t length, int64_t k) {
    int64_t groups = (int64_t)hx_round_up((size_t)HX_MIN(HX_MAX(length / 128, 3 * k / 2), 8 * k), HX_KEY_BLOCK);
    return 3 * groups <= length ? groups : 0;
}

static void plan_topk(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *x = node->in[0];
    int axis = node->attr.select.axis;
    topk_step step = {.kernels = hx_cpu_indexing(planner),
                      .in = hx_cpu_view_of(planner, x),
                      .lanes = x->type.shape,
                      .values = hx_cpu_write(planner, node->out[0]),
                      .indices = hx_cpu_write(planner, node->out[1]),
                      .length = hx_dim(x, axis),
                      .inner = hx_shape_span(&x->type.shape, axis + 1, hx_rank(x)),
                      .k = hx_dim(node->out[0], axis),
                      .size = (int64_t)hx_dtype_size(x->type.dtype),
                      .dtype = x->type.dtype,
                      .flip = node->attr.select.smallest ? 0 : -1,
                      .has_wide_indices = node->out[1]->type.dtype == HX_I64};
    hx_cpu_read_view(planner, &step.in);
    step.stride = step.in.strides[axis];
    step.lanes.dims[axis] = 1;
    hx_strides_collapse(&step.lanes, (int64_t *[]){step.in.strides}, 1);
    step.groups = group_count(step.length, step.k);
    /* Keys below the bound lie in fewer than k groups, and about k more may equal it. */
    step.most_to_sort = step.length;
    if (step.groups && step.size < 8)
        step.most_to_sort = HX_MAX(step.groups, step.k * (hx_ceil_div(step.length, step.groups) + 1) + HX_KEY_BLOCK);
    int64_t words = 7 * hx_key_room(step.most_to_sort) + hx_key_room(step.length);
    HX_ADD_STEP(planner, "topk", run_topk, &step, .units = hx_count(x) / step.length,
                .cycles = (double)hx_count(x) * (step.groups ? 2 : 12),
                .scratch_bytes = (size_t)words * sizeof(int32_t));
}

const hx_cpu_family hx_top_k = {takes_topk, plan_topk, .takes_two_results = true};
