/* RESIZE. The last spatial axis is resampled across, and the others together down. It runs in the layout of its larger
 * tensor, so if the two differ, the smaller is the one that is transposed. */
#include "cpu/steps/f32/resample.h"
#include "cpu/steps/swapped.h"

/* The taps of one or two neighbouring spatial axes, as if they were one. False when out of memory. */
static bool make_taps(hx_cpu_planner *planner, const hx_node *node, int first, int end, hx_cpu_taps *table) {
    const int count = hx_resize_taps(node, first, 0).count;
    const int64_t inner_results = hx_dim(node->out[0], end), inner_length = hx_dim(node->in[0], end);
    const int64_t results = hx_shape_span(&node->out[0]->type.shape, first + 1, end + 1);
    if (!hx_cpu_new_taps(planner, end - first == 2 ? count * count : count, results, table)) return false;
    for (int64_t i = 0; i < results; i++) {
        hx_taps outer = {1, {0}, {1}}, inner = hx_resize_taps(node, end - 1, i % inner_results);
        if (end - first == 2) outer = hx_resize_taps(node, first, i / inner_results);
        for (int64_t tap = 0; tap < table->taps; tap++) {
            table->positions[tap * results + i] =
                (int32_t)(outer.position[tap / count] * inner_length + inner.position[tap % count]);
            table->weights[tap * results + i] = outer.weight[tap / count] * inner.weight[tap % count];
        }
    }
    return true;
}

/* How many times the table repeats each input, or 0 if that is not all it does. */
static int64_t repeats_of(const hx_cpu_taps *table, int64_t length) {
    if (table->taps > 1 || table->results % length != 0) return 0;
    for (int64_t i = 0; i < table->results; i++) {
        if (table->positions[i] != i / (table->results / length)) return 0;
    }
    return table->results / length;
}

/* With one channel the pass across costs the most, so an image that grows takes it first, while it has fewer rows. Then
 * its rows are the pixels of a second step. */
static void resample_across_first(hx_cpu_planner *planner, hx_cpu_resampling *r) {
    hx_cpu_resampling first = *r;
    first.down.taps = 0;
    first.out = hx_cpu_temporary(planner, (size_t)(r->images * r->rows * r->across.results) * sizeof(float));
    hx_cpu_add_resampling(planner, &first, NULL);
    *r = (hx_cpu_resampling){r->images, 1, r->rows, r->across.results, .across = r->down, .in.slot = first.out};
}

static bool takes_resize(const hx_node *node) {
    return node->op == HX_OP_RESIZE && hx_cpu_is_float_node(node) && hx_image_shape(node->in[0]).dims[1] <= INT32_MAX;
}

static void plan_resize(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    const hx_shape from = hx_image_shape(in), to = hx_image_shape(out);
    const hx_value *planes = hx_cpu_swapped_result(planner, out, &to);
    const bool swapped = hx_count(out) >= hx_count(in) ? planes != NULL : hx_cpu_is_swapped(planner, in, &from);
    const int last = hx_rank(in) - 3;
    hx_cpu_resampling r = {from.dims[0] * (swapped ? from.dims[2] : 1), from.dims[1] / hx_dim(in, -2), hx_dim(in, -2),
                           swapped ? 1 : from.dims[2]};
    if (!make_taps(planner, node, 0, last, &r.down) || !make_taps(planner, node, last, last + 1, &r.across)) return;
    r.repeats = repeats_of(&r.across, r.width);
    if (swapped && planes) hx_cpu_absorb_up_to(planner, out, planes);
    r.in = hx_cpu_read_layout(planner, in, &from, swapped);
    if (!swapped) {
        hx_cpu_add_resampling(planner, &r, out);
        return;
    }
    if (r.down.results >= 2 * r.rows && !r.repeats) resample_across_first(planner, &r);
    r.out = planes ? hx_cpu_write(planner, planes) : hx_cpu_temporary(planner, hx_bytes(out));
    hx_cpu_add_resampling(planner, &r, NULL);
    if (!planes) hx_cpu_add_swap(planner, &to, r.out, hx_cpu_write(planner, out), false);
}

const hx_cpu_family hx_float_resize = {takes_resize, plan_resize};
