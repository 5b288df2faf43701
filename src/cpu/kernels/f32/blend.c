/* Weighted sums of picked rows or columns, and the taps of a sampling grid. */
#include <math.h>

#include "cpu/kernels/f32/indexing_entries.h"

#define MOST_VECTORS 4

/* Takes `vectors` vectors of each row at a time, or one partial vector if that is 0. The last ones overlap. */
HX_INLINE void blend_by_vectors(hx_block out, hx_source_block in, hx_tap_table table, int vectors) {
    const int64_t width = vectors ? vectors * HX_LANES : out.columns, last = out.columns - width;
    for (int64_t row = 0; row < out.rows; row++) {
        for (int64_t column = 0;; column = HX_MIN(column + width, last)) {
            const int32_t *position = table.positions + row * table.position_steps[0];
            const float *weight = table.weights + row * table.weight_steps[0];
            hx_floats sums[MOST_VECTORS] = {0};
            for (int64_t tap = 0; tap < table.taps; tap++) {
                const int64_t source = position[tap * table.position_steps[1]];
                if (source < 0) continue;
                const float *from = in.data + source * in.stride + column;
                const hx_floats factor = hx_splat(weight[tap * table.weight_steps[1]]);
                if (!vectors) sums[0] = hx_fma(hx_load_part(from, (int)width), factor, sums[0]);
                HX_UNROLL for (int i = 0; i < vectors; i++) sums[i] =
                    hx_fma(hx_load(from + i * HX_LANES), factor, sums[i]);
            }
            float *to = out.data + row * out.stride + column;
            if (!vectors) hx_store_part(to, sums[0], (int)width);
            HX_UNROLL for (int i = 0; i < vectors; i++) hx_store(to + i * HX_LANES, sums[i]);
            if (column == last) break;
        }
    }
}

void HX_ENTRY(blend_rows)(const hx_block *out, const hx_source_block *in, const hx_tap_table *table) {
    if (out->columns >= MOST_VECTORS * HX_LANES)
        blend_by_vectors(*out, *in, *table, MOST_VECTORS);
    else if (out->columns >= 2 * HX_LANES)
        blend_by_vectors(*out, *in, *table, 2);
    else if (out->columns >= HX_LANES)
        blend_by_vectors(*out, *in, *table, 1);
    else
        blend_by_vectors(*out, *in, *table, 0);
}

HX_INLINE hx_floats gather_lanes(const float *from, const int32_t *offsets) {
#define FOUR(at) from[offsets[at]], from[offsets[(at) + 1]], from[offsets[(at) + 2]], from[offsets[(at) + 3]]
#if HX_LANES == 4
    return (hx_floats){FOUR(0)};
#elif HX_LANES == 8
    return (hx_floats){FOUR(0), FOUR(4)};
#else
    return (hx_floats){FOUR(0), FOUR(4), FOUR(8), FOUR(12)};
#endif
}

void HX_ENTRY(blend_columns)(const hx_block *result, const hx_source_block *source, int32_t step,
                             const hx_tap_table *taps) {
    const hx_block out = *result;
    const hx_source_block in = *source;
    const hx_tap_table table = *taps;
    for (int64_t row = 0; row < out.rows; row++) {
        for (int64_t column = 0, left = out.columns; left > 0; column += HX_LANES, left -= HX_LANES) {
            hx_floats sum = hx_zeros();
            for (int64_t tap = 0; tap < table.taps; tap++) {
                const int32_t *positions = table.positions + tap * table.position_steps[1] + column;
                const hx_ints picked = (hx_ints)hx_load_up_to((const float *)positions, left), counts = picked >= 0;
                int32_t offsets[HX_LANES];
                hx_store_keys(offsets, (picked & counts) * step);
                __asm__("" : "+m"(offsets)); /* loading the offsets is cheaper than extracting them from a register */
                const hx_ints values = (hx_ints)gather_lanes(in.data + row * in.stride, offsets) & counts;
                sum = hx_fma((hx_floats)values,
                             hx_load_up_to(table.weights + tap * table.weight_steps[1] + column, left), sum);
            }
            hx_store_up_to(out.data + row * out.stride + column, sum, left);
        }
    }
}

bool HX_ENTRY(is_finite)(const float *data, int64_t count) {
    hx_bits seen = {0};
    for (int64_t at = 0; at < count; at += HX_LANES) seen |= (hx_bits)(hx_load_up_to(data + at, count - at) * 0);
    return !hx_any(hx_is_nan((hx_floats)seen));
}

/* fmodf(x, period), exactly, for a whole period and no negative x. */
HX_INLINE hx_floats remainder_of(hx_floats x, float period) {
    if (hx_any_holds(~(x < 0x1p23f))) {
        for (int lane = 0; lane < HX_LANES; lane++) x[lane] = fmodf(x[lane], period);
        return x;
    }
    hx_floats rest = x - hx_floor(x / period) * period;
    return hx_select(hx_less(rest, hx_zeros()), rest + period, rest);
}

static hx_floats bring_inside(const hx_attr *attr, hx_floats x, float length) {
    if (attr->sample.padding == HX_PAD_CONSTANT) return x;
    if (attr->sample.padding == HX_PAD_REFLECT) {
        const float low = attr->sample.align_corners ? 0 : -0.5f, span = length - (attr->sample.align_corners != 0);
        const hx_floats phase = span > 0 ? remainder_of(hx_abs(x - low), 2 * span) : hx_zeros();
        x = low + hx_select(hx_less(hx_splat(span), phase), 2 * span - phase, phase);
    }
    return hx_at_most(hx_select(hx_less(hx_zeros(), x), x, hx_zeros()), hx_splat(length - 1));
}

/* Keys's cubic, as in PyTorch. Both formulas give 0 at a distance of 1. */
HX_INLINE hx_floats cubic_weight(hx_floats distance, bool is_near) {
    const float a = -0.75f;
    if (is_near) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/* Finds the taps along one axis for coordinates from -1 to 1, and returns their number. */
static int taps_along(const hx_attr *attr, hx_floats unit, float length, hx_ints *positions, hx_floats *weights) {
    const int mode = attr->sample.mode, count = mode == HX_NEAREST ? 1 : mode == HX_LINEAR ? 2 : 4;
    hx_floats x = attr->sample.align_corners ? (unit + 1) / 2 * (length - 1) : ((unit + 1) * length - 1) / 2;
    if (mode != HX_CUBIC) x = bring_inside(attr, x, length);
    x = hx_select(hx_less(hx_abs(x), hx_splat((float)HX_MAX_ELEMENTS)), x, hx_splat(-100));
    const hx_floats below = mode == HX_NEAREST ? hx_round(x) : hx_floor(x), past = x - below;
    weights[0] = mode == HX_NEAREST ? hx_splat(1) : 1 - past;
    weights[1] = past;
    if (mode == HX_CUBIC) {
        weights[0] = cubic_weight(past + 1, false);
        weights[1] = cubic_weight(past, true);
        weights[2] = cubic_weight(1 - past, true);
        weights[3] = cubic_weight(2 - past, false);
    }
    for (int i = 0; i < count; i++) {
        hx_floats at = mode == HX_CUBIC ? bring_inside(attr, below + (float)(i - 1), length) : below + (float)i;
        const hx_ints is_inside = (at >= 0) & (at < length);
        positions[i] = __builtin_convertvector((hx_floats)((hx_ints)at & is_inside), hx_ints) | ~is_inside;
    }
    return count;
}

void HX_ENTRY(grid_taps)(const hx_grid_points *points) {
    const hx_grid_points p = *points;
    for (int64_t first = 0; first < p.count; first += HX_LANES) {
        int32_t *positions = p.positions + first, offsets[HX_LANES];
        float *weights = p.weights + first;
        for (int lane = 0; lane < HX_LANES; lane++)
            offsets[lane] = (int32_t)(HX_MIN(first + lane, p.count - 1) * p.point_step);
        hx_store_keys(positions, (hx_ints){0});
        hx_store(weights, hx_splat(1));
        /* Each axis turns every tap so far into several. Going backwards, none is overwritten before it is read. */
        for (int64_t axis = 0, taps = 1; axis < p.axes; axis++) {
            hx_ints along[4];
            hx_floats factors[4], unit = gather_lanes(p.grid + (p.axes - 1 - axis) * p.axis_step, offsets);
            const int count = taps_along(p.attr, unit, (float)p.lengths[axis], along, factors);
            for (int64_t tap = taps - 1; tap >= 0; tap--) {
                const hx_ints outer = hx_load_keys(positions + tap * HX_GRID_POINTS);
                const hx_floats weight = hx_load(weights + tap * HX_GRID_POINTS);
                for (int i = 0; i < count; i++) {
                    const int64_t at = (tap * count + i) * HX_GRID_POINTS;
                    hx_store_keys(positions + at,
                                  (outer * (int32_t)p.lengths[axis] + along[i]) | ((outer | along[i]) < 0));
                    hx_store(weights + at, weight * factors[i]);
                }
            }
            taps *= count;
        }
    }
}
