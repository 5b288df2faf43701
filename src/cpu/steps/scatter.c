/* SCATTER and SCATTER_ELEMENTS. Threads share out the places of the result. Each goes through the indices in order, and
 * applies the updates for its own places, so the result is that of applying all of them in order.
 *
 * Updates that a gather picks, as a graph network's messages are, are read straight from the gather's table. */
#include <math.h>
#include <string.h>

#include "cpu/steps/indices.h"
#include "ir/cache.h"

#define SHORTEST_SHARED_RUN 64 /* bytes; for shorter runs, reading the indices is most of the work */

/* `exact` is the type to add and multiply in, which for integers is unsigned so that they wrap. */
#define DEFINE_COMBINE(name, type, exact, is_nan, update)                                                    \
    static void name(const hx_runs *given, int combine) {                                                    \
        const hx_runs runs = *given;                                                                         \
        for (int64_t at = 0; at < runs.bytes; at += sizeof(type)) {                                          \
            for (int64_t i = 0; i < runs.count; i++) {                                                       \
                type *to = (type *)(runs.to + runs.targets[i] * runs.to_stride + at), x = *to;               \
                const char *from = runs.from + (runs.sources ? runs.sources[i] : i) * runs.from_stride + at; \
                const type y = update(*(const type *)from);                                                  \
                if (combine == HX_COMBINE_ADD)                                                               \
                    *to = (type)((exact)x + (exact)y);                                                       \
                else if (combine == HX_COMBINE_MUL)                                                          \
                    *to = (type)((exact)x * (exact)y);                                                       \
                else                                                                                         \
                    *to = (is_nan) ? x : combine == HX_COMBINE_MIN ? HX_MIN(x, y) : HX_MAX(x, y);            \
            }                                                                                                \
        }                                                                                                    \
    }

#define AS_GIVEN(y) (y)
#define SCALED(y) (runs.scales ? (y) * runs.scales[i] : (y))

DEFINE_COMBINE(combine_floats, float, float, isnan(x), SCALED)
DEFINE_COMBINE(combine_doubles, double, double, isnan(x), AS_GIVEN)
DEFINE_COMBINE(combine_int64s, int64_t, uint64_t, false, AS_GIVEN)
DEFINE_COMBINE(combine_int32s, int32_t, uint32_t, false, AS_GIVEN)
DEFINE_COMBINE(combine_bytes, uint8_t, uint32_t, false, AS_GIVEN)

/* The commonest case of single elements, as in a histogram or in the gradient of a gather. */
static void add_dense_floats(const hx_runs *runs, int combine) {
    (void)combine;
    float *to = (float *)runs->to;
    const float *from = (const float *)runs->from;
    for (int64_t i = 0; i < runs->count; i++) to[runs->targets[i]] += from[i];
}

typedef void combine_fn(const hx_runs *runs, int combine);

/* NULL for the types that models do not accumulate in. */
static combine_fn *combiner_of(const hx_node *node) {
    switch (node->out[0]->type.dtype) {
    case HX_F32: return combine_floats;
    case HX_F64: return combine_doubles;
    case HX_I64: return combine_int64s;
    case HX_I32: return combine_int32s;
    case HX_U8: return combine_bytes;
    case HX_BOOL: return node->attr.index.combine == HX_COMBINE_ADD ? NULL : combine_bytes;
    default: return NULL;
    }
}

typedef struct scatter_step {
    hx_cpu_indices targets, sources; /* `sources` has no slot unless a gather is fused */
    const hx_index_kernels *kernels;
    combine_fn *combiner;
    int combine;
    hx_cpu_view updates, scales; /* `scales` has no slot unless the gather's rows are scaled */
    hx_cpu_slot old, out;
    int64_t size, unit_places;
} scatter_step;

static void apply(const scatter_step *step, const hx_runs *runs) {
    if (step->combine == HX_COMBINE_SET)
        step->kernels->move_runs(runs);
    else
        step->combiner(runs, step->combine);
}

/* Applies those of the runs whose targets lie from `low` up to `high`. */
static void apply_within(const scatter_step *step, const hx_runs *all, int64_t low, int64_t high) {
    int32_t targets[HX_PICKS_AT_A_TIME], sources[HX_PICKS_AT_A_TIME];
    float scales[HX_PICKS_AT_A_TIME];
    hx_runs own = *all;
    own.targets = targets;
    own.sources = sources;
    own.scales = all->scales ? scales : NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < all->count; i++) {
        targets[count] = all->targets[i];
        sources[count] = all->sources ? all->sources[i] : (int32_t)i;
        if (all->scales) scales[count] = all->scales[i];
        count += (uint64_t)(all->targets[i] - low) < (uint64_t)(high - low);
    }
    own.count = count;
    apply(step, &own);
}

/* Applies one outer's updates to its places from `low` up to `high`. */
static void update_places(const scatter_step *step, const hx_cpu_worker *worker, int64_t outer, int64_t low,
                          int64_t high) {
    const int64_t length = step->targets.length, bytes = step->targets.run * step->size,
                  *strides = step->updates.strides;
    const char *updates = (const char *)hx_cpu_address(worker, step->updates.slot) +
                          (step->updates.offset + outer * strides[0]) * step->size;
    hx_runs runs = {(char *)hx_cpu_address(worker, step->out) + outer * length * bytes, .to_stride = bytes,
                    .from_stride = strides[1] * step->size, .bytes = bytes};
    int32_t buffer[HX_PICKS_AT_A_TIME];
    for (int64_t pick = 0; pick < step->targets.picks; pick += runs.count) {
        runs.count = HX_MIN(step->targets.picks - pick, HX_PICKS_AT_A_TIME);
        runs.targets = hx_cpu_some_indices(&step->targets, worker, outer, pick, runs.count, buffer);
        if (!runs.targets) return;
        runs.from = step->sources.slot ? updates : updates + pick * runs.from_stride;
        if (step->sources.slot) runs.sources = hx_cpu_indices_at(&step->sources, worker, outer) + pick;
        if (step->scales.slot)
            runs.scales = hx_cpu_view_floats(worker, &step->scales) + outer * step->scales.strides[0] + pick;
        if (high - low == length)
            apply(step, &runs);
        else
            apply_within(step, &runs, low, high);
    }
}

static void run_scatter(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const scatter_step *step = state;
    const int64_t length = step->targets.length, bytes = step->targets.run * step->size;
    const char *old = hx_cpu_address(worker, step->old);
    char *out = hx_cpu_address(worker, step->out);
    for (int64_t place = first * step->unit_places, stop = end * step->unit_places; place < stop;) {
        const int64_t low = place % length, high = HX_MIN(length, low + stop - place);
        if (out != old) memcpy(out + place * bytes, old + place * bytes, (size_t)((high - low) * bytes));
        update_places(step, worker, place / length, low, high);
        place += high - low;
    }
}

/* Completes and adds a step whose indices and updates are set. */
static void add_scatter(hx_cpu_planner *planner, const hx_node *node, scatter_step *step) {
    const hx_value *out = node->out[0];
    const hx_cpu_indices *targets = &step->targets;
    bool fills_vectors = out->type.dtype == HX_F32 && targets->run >= hx_cpu_floats(planner)->lanes;
    step->kernels = hx_cpu_indexing(planner);
    step->combiner = fills_vectors ? step->kernels->combine_runs : combiner_of(node);
    step->combine = node->attr.index.combine;
    if (step->combiner == combine_floats && step->combine == HX_COMBINE_ADD && targets->run == 1 &&
        step->updates.strides[1] == 1 && !step->sources.slot)
        step->combiner = add_dense_floats;
    step->size = (int64_t)hx_dtype_size(out->type.dtype);
    step->old = hx_cpu_read(planner, node->in[0]);
    step->out = hx_cpu_write(planner, out);
    hx_cpu_allow_in_place(planner, step->out, step->old);
    int64_t bytes = targets->run * step->size;
    step->unit_places = bytes < SHORTEST_SHARED_RUN ? targets->length : 1;
    double copying = hx_scatters_into_state(node) ? 0 : (double)hx_bytes(out) / 32;
    HX_ADD_STEP(planner, "scatter", run_scatter, step, .units = targets->outer * targets->length / step->unit_places,
                .grain = targets->length / step->unit_places,
                .cycles = copying + (double)(targets->outer * targets->picks) * (2 + (double)bytes / 12),
                .explain = hx_cpu_explain_indices);
}

static bool takes_scatter(const hx_node *node) {
    if ((node->op != HX_OP_SCATTER && node->op != HX_OP_SCATTER_ELEMENTS) || !hx_cpu_has_small_indices(node))
        return false;
    if (hx_node_is_quantized(node)) return hx_writes_stored_rows(node);
    return node->attr.index.combine == HX_COMBINE_SET || combiner_of(node);
}

static void plan_scatter(hx_cpu_planner *planner, const hx_node *node) {
    scatter_step step = {.targets = hx_cpu_indices_of(planner, node)};
    step.updates = hx_cpu_read_runs(planner, node->in[2], step.targets.outer, step.targets.run);
    /* A scatter into a variable may write it in place, and must not leave it half written. */
    const hx_value *old = hx_cpu_view_of(planner, node->in[0]).base;
    step.targets = hx_cpu_read_indices(planner, node, old->role != HX_PARAMETER && old->role != HX_STATE);
    hx_cpu_touch_slot(planner, step.updates.slot); /* again, in case a step was added meanwhile */
    add_scatter(planner, node, &step);
}

const hx_cpu_family hx_scatters = {takes_scatter, plan_scatter};

/* Finds the scatter that a gather's rows go to. Any scales become a view of [outer][picks]. */
static bool find_scatter(const hx_cpu_planner *planner, const hx_node *gather, hx_cpu_picked_rows *rows) {
    *rows = hx_cpu_follow_rows(planner, gather);
    const hx_node *user = rows->user;
    if (!user || !takes_scatter(user) || user->in[2] != rows->value || hx_cpu_has_empty_tensor(user)) return false;
    hx_cpu_indices from = hx_cpu_indices_of(planner, gather), to = hx_cpu_indices_of(planner, user);
    if (from.outer != to.outer || from.run != to.run) return false;
    if (!rows->scaled) return true;
    int64_t *strides = rows->scales.strides;
    return user->attr.index.combine != HX_COMBINE_SET &&
           hx_strides_reshape(strides, &rows->scaled->type.shape, &HX_SHAPE(to.outer, to.picks, to.run)) &&
           strides[1] == 1 && strides[2] == 0;
}

static bool suits_messages(const hx_cpu_planner *planner, const hx_node *node) {
    return find_scatter(planner, node, &(hx_cpu_picked_rows){0});
}

static void plan_messages(hx_cpu_planner *planner, const hx_node *node) {
    hx_cpu_picked_rows rows;
    find_scatter(planner, node, &rows);
    scatter_step step = {.sources = hx_cpu_check_indices(planner, node), .scales = rows.scales};
    hx_cpu_absorb_up_to(planner, node->out[0], rows.user->out[0]);
    step.targets = hx_cpu_check_indices(planner, rows.user);
    step.updates = hx_cpu_read_runs(planner, node->in[0], step.sources.outer, step.sources.run);
    hx_cpu_read_view(planner, &step.scales);
    add_scatter(planner, rows.user, &step);
}

const hx_cpu_family hx_float_messages = {hx_cpu_is_float_gather, plan_messages, suits_messages};
