/* Weighted sums of picked rows, which are added as they are read and never stored. They appear in two forms:
 *
 * - A gather, then perhaps a product with weights, and a sum. That is an embedding bag, or interpolation among points.
 * - A product with a constant matrix whose rows are zero outside a narrow band.
 *
 * Antialiased resizes and adaptive pools take either form. Their indices are constant, so they become a resampling. */
#include <math.h>

#include "cpu/steps/f32/resample.h"
#include "cpu/steps/swapped.h"

#define FEWEST_BAND_WIDTHS 8 /* in a row of a banded matrix; a wider band is faster as a plain product */

/* The table is [outer][length][run], and the result [outer][results][run]. A unit is one run of the result. */
typedef struct bag_step {
    const hx_index_kernels *kernels;
    hx_cpu_indices indices;
    hx_cpu_view table, weights; /* the weights are [outer][results][taps], or have no slot if all are `factor` */
    hx_cpu_slot out;
    int64_t results, taps;
    float factor;
    /* For a banded product's second step: all the positions, in place of `indices`, and the flag that it waits for. */
    const int32_t *all_positions;
    hx_cpu_slot only_if;
} bag_step;

static void run_bags(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const bag_step *step = state;
    if (step->only_if && !atomic_load((atomic_bool *)hx_cpu_address(worker, step->only_if))) return;
    const int64_t run = step->indices.run, *strides = step->weights.strides;
    hx_tap_table taps = {
        step->all_positions, &step->factor, step->taps, {step->only_if ? 0 : step->taps, 1}, {strides[1], strides[2]}};
    for (int64_t outer = first / step->results, bag = first % step->results; first < end; outer++, bag = 0) {
        const hx_block out = {(float *)hx_cpu_address(worker, step->out) + first * run, run,
                              HX_MIN(end - first, step->results - bag), run};
        if (!step->only_if) taps.positions = hx_cpu_indices_at(&step->indices, worker, outer) + bag * step->taps;
        if (step->weights.slot)
            taps.weights = hx_cpu_view_floats(worker, &step->weights) + outer * strides[0] + bag * strides[1];
        const float *table = hx_cpu_view_floats(worker, &step->table) + outer * step->table.strides[0];
        step->kernels->blend_rows(&out, &(hx_source_block){table, step->table.strides[1]}, &taps);
        first += out.rows;
    }
}

static void add_bags(hx_cpu_planner *planner, bag_step *step, const char *name, double cycles) {
    step->kernels = hx_cpu_indexing(planner);
    HX_ADD_STEP(planner, name, run_bags, step, .units = step->indices.outer * step->results, .cycles = cycles);
}

/* Gathers that are summed */

/* Fills in the step's sizes and weights, and returns the sum's result. NULL if the gather's rows are not summed. */
static const hx_value *find_sum(const hx_cpu_planner *planner, const hx_node *gather, bag_step *step) {
    const hx_cpu_picked_rows rows = hx_cpu_follow_rows(planner, gather);
    const hx_node *sum = rows.user;
    *step = (bag_step){.indices = hx_cpu_indices_of(planner, gather), .weights = rows.scales, .factor = 1};
    int64_t bags, run;
    if (!sum || (sum->op != HX_OP_SUM && (sum->op != HX_OP_MEAN || rows.scaled)) || !hx_cpu_is_float_node(sum) ||
        !hx_cpu_split_reduction(sum, &bags, &step->taps, &run)) {
        return NULL;
    }
    if (run != step->indices.run || step->indices.picks % step->taps != 0 || step->taps > HX_MOST_FLOAT_TERMS)
        return NULL;
    step->results = step->indices.picks / step->taps;
    if (sum->op == HX_OP_MEAN) step->factor /= (float)step->taps;
    const hx_shape shape = HX_SHAPE(step->indices.outer, step->results, step->taps, run);
    bool has_row_weights =
        !rows.scaled ||
        (hx_strides_reshape(step->weights.strides, &rows.scaled->type.shape, &shape) && !step->weights.strides[3]);
    return has_row_weights ? sum->out[0] : NULL;
}

static bool suits_bags(const hx_cpu_planner *planner, const hx_node *node) {
    bag_step step;
    return find_sum(planner, node, &step) && step.indices.run > 1;
}

static void plan_bags(hx_cpu_planner *planner, const hx_node *node) {
    bag_step step;
    const hx_value *result = find_sum(planner, node, &step);
    step.indices = hx_cpu_check_indices(planner, node);
    hx_cpu_absorb_up_to(planner, node->out[0], result);
    step.table = hx_cpu_read_runs(planner, node->in[0], step.indices.outer, step.indices.run);
    hx_cpu_read_view(planner, &step.weights);
    step.out = hx_cpu_write(planner, result);
    add_bags(planner, &step, "gather_sum", (double)hx_count(node->out[0]) * (0.25 + 2 / (double)step.indices.run));
}

const hx_cpu_family hx_float_bags = {hx_cpu_is_float_gather, plan_bags, suits_bags};

/* Summed gathers with constant indices and weights, after a pad that appends the zero which unused taps read */

/* A parameter or state has data too, but that is only its initial contents. */
static bool is_known(const hx_value *value) { return value && hx_is_constant(value) && value->data; }

static bool takes_zero_pad(const hx_node *node) {
    return node->op == HX_OP_PAD && node->attr.pad.mode == HX_PAD_CONSTANT && node->attr.pad.value == 0 &&
           hx_cpu_is_float_node(node);
}

/* Returns the sum's result, or NULL. Fills `table` if it is given. */
static const hx_value *find_padded_sum(const hx_cpu_planner *planner, const hx_node *pad, bag_step *step,
                                       hx_cpu_taps *table) {
    const hx_node *gather = hx_cpu_only_user(planner, pad->out[0]);
    if (!gather || gather->op != HX_OP_GATHER || !hx_cpu_is_float_gather(gather) || !is_known(gather->in[1]))
        return NULL;
    const hx_value *result = find_sum(planner, gather, step), *indices = gather->in[1];
    const int64_t zero = step->indices.length - 1, *strides = step->weights.strides;
    if (!result || !is_known(step->weights.base) || strides[0] != 0) return NULL;
    if (pad->attr.pad.after[gather->attr.index.axis] != 1 ||
        hx_count(pad->in[0]) != step->indices.outer * zero * step->indices.run)
        return NULL;
    for (int64_t i = 0; i < step->indices.picks; i++) {
        const int64_t bag = i / step->taps, tap = i % step->taps,
                      position = hx_load_int(indices->type.dtype, indices->data, (size_t)i);
        const float weight =
            ((const float *)step->weights.base->data)[step->weights.offset + bag * strides[1] + tap * strides[2]];
        if (position < 0 || position > zero || !isfinite(weight)) return NULL;
        if (!table) continue;
        table->positions[tap * step->results + bag] = position == zero ? -1 : (int32_t)position;
        table->weights[tap * step->results + bag] = weight;
    }
    return result;
}

static bool suits_padded_sum(const hx_cpu_planner *planner, const hx_node *node) {
    bag_step step;
    return find_padded_sum(planner, node, &step, NULL);
}

static void plan_padded_sum(hx_cpu_planner *planner, const hx_node *node) {
    bag_step step;
    const hx_value *result = find_padded_sum(planner, node, &step, NULL);
    hx_cpu_resampling r = {step.indices.outer, 1, step.indices.length - 1, step.indices.run};
    if (!hx_cpu_new_taps(planner, step.taps, step.results, &r.across)) return;
    find_padded_sum(planner, node, &step, &r.across);
    hx_cpu_absorb_up_to(planner, node->out[0], result);
    r.in.slot = hx_cpu_read(planner, node->in[0]);
    r.out = hx_cpu_write(planner, result);
    hx_cpu_add_resampling(planner, &r, NULL);
}

const hx_cpu_family hx_float_padded_sums = {takes_zero_pad, plan_padded_sum, suits_padded_sum};

/* Banded products */

static const hx_value *matrix_of(const hx_node *node) { return node->in[node->op == HX_OP_LINEAR]; }

static bool takes_product(const hx_node *node) {
    bool is_plain = node->op == HX_OP_MATMUL ? !node->attr.matmul.transpose_a && !node->attr.matmul.transpose_b
                                             : node->op == HX_OP_LINEAR && node->input_count == 2;
    if (!is_plain || !hx_cpu_is_float_node(node)) return false;
    const hx_value *matrix = matrix_of(node);
    return is_known(matrix) && hx_rank(matrix) == 2 && hx_dim(matrix, 1) <= HX_MOST_FLOAT_TERMS;
}

/* The width of the widest band, or 0 unless the bands are narrow, and cover the columns from left to right. Fills
 * `table` if it is given. An ordinary matrix is turned down at its first row. */
static int64_t measure_bands(const hx_value *matrix, hx_cpu_taps *table) {
    const int64_t results = hx_dim(matrix, 0), length = hx_dim(matrix, 1);
    int64_t widest = 0, covered = 0;
    for (int64_t i = 0; i < results; i++) {
        const float *row = (const float *)matrix->data + i * length;
        int64_t first = 0, end = length;
        while (first < end && row[first] == 0) first++;
        while (first < end && row[end - 1] == 0) end--;
        if (first > covered || (end - first) * FEWEST_BAND_WIDTHS > length) return 0;
        widest = HX_MAX(widest, end - first);
        covered = HX_MAX(covered, end);
        for (int64_t tap = 0; table && tap < table->taps; tap++) {
            int64_t position = HX_MIN(first, length - table->taps) + tap;
            table->positions[tap * results + i] = (int32_t)position;
            table->weights[tap * results + i] = row[position];
        }
    }
    return covered == length ? widest : 0;
}

static bool suits_banded(const hx_cpu_planner *planner, const hx_node *node) {
    (void)planner;
    return measure_bands(matrix_of(node), NULL) > 0;
}

static void clear_flag(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    (void)first, (void)end;
    atomic_init((atomic_bool *)hx_cpu_address(worker, *(const hx_cpu_slot *)state), false);
}

/* Zero times infinity is NaN, so the zeros may be skipped only for finite data. Every input reaches some result, and so
 * if one is not finite, neither is that result. Then a second step redoes the product with the whole matrix. */
static void plan_banded(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *matrix = matrix_of(node), *x = node->in[node->op == HX_OP_MATMUL], *out = node->out[0];
    const int64_t results = hx_dim(matrix, 0), length = hx_dim(matrix, 1);
    const int64_t run = node->op == HX_OP_MATMUL ? hx_dim(x, -1) : hx_rank(x) > 1 ? hx_dim(x, -2) : 1;
    const int64_t outer = hx_count(x) / length / run;
    /* A linear layer between two transposes blends whole rows, as a matmul does. */
    const hx_shape from = HX_SHAPE(outer, run, length), to = HX_SHAPE(outer, run, results);
    const bool swapped = node->op == HX_OP_LINEAR && hx_cpu_is_swapped(planner, x, &from);
    const hx_value *direct = swapped ? hx_cpu_swapped_result(planner, out, &to) : out;
    const bool by_rows = swapped || node->op == HX_OP_MATMUL;
    hx_cpu_resampling r = {by_rows ? outer : outer * run, 1, length, by_rows ? run : 1};
    int32_t *all = hx_cpu_plan_memory(planner, (size_t)length, sizeof *all);
    if (!all || !hx_cpu_new_taps(planner, measure_bands(matrix, NULL), results, &r.across)) return;
    measure_bands(matrix, &r.across);
    for (int32_t i = 0; i < length; i++) all[i] = i;

    if (direct) hx_cpu_absorb_up_to(planner, out, direct);
    r.not_finite = hx_cpu_temporary(planner, sizeof(atomic_bool));
    HX_ADD_STEP(planner, "resize", clear_flag, &r.not_finite, .units = 1);
    r.in = hx_cpu_read_layout(planner, x, &from, swapped);
    r.out = direct ? hx_cpu_write(planner, direct) : hx_cpu_temporary(planner, hx_bytes(out));
    hx_cpu_add_resampling(planner, &r, NULL);

    bag_step whole = {
        .indices = {.outer = r.images, .run = r.channels},
        .table = {NULL, r.in.offset, {length * r.channels, r.channels}, hx_cpu_touch_slot(planner, r.in.slot)},
        .weights = {.strides = {0, length, 1}, .slot = hx_cpu_read(planner, matrix)},
        .out = hx_cpu_touch_slot(planner, r.out),
        .results = results,
        .taps = length,
        .all_positions = all,
        .only_if = r.not_finite};
    add_bags(planner, &whole, "resize", 0);
    if (!direct) hx_cpu_add_swap(planner, &to, r.out, hx_cpu_write(planner, out), false);
}

const hx_cpu_family hx_float_banded = {takes_product, plan_banded, suits_banded};
