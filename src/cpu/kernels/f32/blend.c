/* Weighted sums of picked rows or columns, and the taps of a sampling grid. */
#include <math.h>

#include "cpu/kernels/f32/indexing_entries.h"

#define MOST_VECTORS 4
#define SHARING_ROWS 3 /* as in a colour image */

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

#define FOUR(lane, at) lane(at), lane((at) + 1), lane((at) + 2), lane((at) + 3)
#define LANES_4(lane) FOUR(lane, 0)
#define LANES_8(lane) LANES_4(lane), FOUR(lane, 4)
#define LANES_16(lane) LANES_8(lane), FOUR(lane, 8), FOUR(lane, 12)
#define EACH_LANE(lane) HX_JOIN(LANES, HX_LANES)(lane)

/* Zero in the lanes that do not count, whose offsets must be valid all the same. */
HX_INLINE hx_floats gather_where(hx_ints counts, const float *from, hx_ints offsets) {
    uint32_t listed[HX_LANES];
    memcpy(listed, &offsets, sizeof listed);
#define GATHERED(lane) from[listed[lane]]
    return (hx_floats)((hx_ints)(hx_floats){EACH_LANE(GATHERED)} & counts);
}

/* One vector of columns, in `rows` rows that share each tap's offsets. */
HX_INLINE void blend_lanes(hx_block out, hx_source_block in, int32_t step, hx_tap_table table, int64_t column,
                           int rows) {
    const int64_t left = out.columns - column;
    hx_floats sums[SHARING_ROWS] = {0};
    for (int64_t tap = 0; tap < table.taps; tap++) {
        const hx_ints picked = hx_load_keys(table.positions + tap * table.position_steps[1] + column);
        const hx_ints counts = (picked >= 0) & (hx_lane_numbers() < (int32_t)HX_MIN(left, HX_LANES));
        const hx_floats weights = hx_load(table.weights + tap * table.weight_steps[1] + column);
        const hx_ints offsets = (picked & counts) * step;
        HX_UNROLL for (int row = 0; row < rows; row++) sums[row] =
            hx_fma(gather_where(counts, in.data + row * in.stride, offsets), weights, sums[row]);
    }
    HX_UNROLL for (int row = 0; row < rows; row++)
        hx_store_up_to(out.data + row * out.stride + column, sums[row], left);
}

void HX_ENTRY(blend_columns)(const hx_block *result, const hx_source_block *source, int32_t step,
                             const hx_tap_table *taps) {
    const hx_tap_table table = *taps;
    hx_block out = *result;
    hx_source_block in = *source;
    for (int rows; out.rows > 0; out.rows -= rows) {
        rows = out.rows >= SHARING_ROWS ? SHARING_ROWS : 1;
        for (int64_t column = 0; column < out.columns; column += HX_LANES) {
            if (rows == 1)
                blend_lanes(out, in, step, table, column, 1);
            else
                blend_lanes(out, in, step, table, column, SHARING_ROWS);
        }
        if (out.rows == rows) return;
        out.data += rows * out.stride;
        in.data += rows * in.stride;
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

static hx_floats reflect(const hx_attr *attr, hx_floats x, float length) {
    const float low = attr->sample.align_corners ? 0 : -0.5f, span = length - (attr->sample.align_corners != 0);
    const hx_floats phase = span > 0 ? remainder_of(hx_abs(x - low), 2 * span) : hx_zeros();
    return low + hx_select(hx_less(hx_splat(span), phase), 2 * span - phase, phase);
}

HX_INLINE hx_floats bring_inside(const hx_attr *attr, hx_floats x, float length) {
    if (attr->sample.padding == HX_PAD_CONSTANT) return x;
    if (attr->sample.padding == HX_PAD_REFLECT) x = reflect(attr, x, length);
    return hx_at_most(hx_select(hx_less(hx_zeros(), x), x, hx_zeros()), hx_splat(length - 1));
}

/* Keys's cubic, as in PyTorch. Both formulas give 0 at a distance of 1. */
HX_INLINE hx_floats cubic_weight(hx_floats distance, bool is_near) {
    const float a = -0.75f;
    if (is_near) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

/* Finds the taps along one axis for coordinates from -1 to 1, and returns their number. */
HX_INLINE int taps_along(const hx_attr *attr, int mode, hx_floats unit, float length, hx_ints *positions,
                         hx_floats *weights) {
    const int count = mode == HX_NEAREST ? 1 : mode == HX_LINEAR ? 2 : 4;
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
    _Pragma("GCC unroll 2") for (int i = 0; i < count; i++) {
        hx_floats at = mode == HX_CUBIC ? bring_inside(attr, below + (float)(i - 1), length) : below + (float)i;
        const hx_ints is_inside = (at >= 0) & (at < length);
        positions[i] = __builtin_convertvector((hx_floats)((hx_ints)at & is_inside), hx_ints) | ~is_inside;
    }
    return count;
}

/* The taps of an axis within those of the axes before it. */
HX_INLINE hx_ints nested(hx_ints outer, int64_t length, hx_ints inner) {
    return (outer * (int32_t)length + inner) | ((outer | inner) < 0);
}

/* The usual case: a whole vector of points that are dense pairs, and bilinear taps. */
HX_INLINE void bilinear_taps(const hx_grid_points *p, int64_t first) {
    const hx_floats low = hx_load(p->grid + 2 * first), high = hx_load(p->grid + 2 * first + HX_LANES);
#define EVEN(lane) (2 * (lane))
#define ODD(lane) (2 * (lane) + 1)
    hx_ints rows[4], columns[4];
    hx_floats down[4], across[4];
    taps_along(p->attr, HX_LINEAR, __builtin_shufflevector(low, high, EACH_LANE(ODD)), (float)p->lengths[0], rows,
               down);
    taps_along(p->attr, HX_LINEAR, __builtin_shufflevector(low, high, EACH_LANE(EVEN)), (float)p->lengths[1], columns,
               across);
    HX_UNROLL for (int64_t tap = 0; tap < 4; tap++) {
        hx_store_keys(p->positions + tap * HX_GRID_POINTS + first,
                      nested(rows[tap / 2], p->lengths[1], columns[tap % 2]));
        hx_store(p->weights + tap * HX_GRID_POINTS + first, down[tap / 2] * across[tap % 2]);
    }
}

/* Each axis turns every tap so far into several. Going backwards, none is overwritten before it is read. */
static void any_taps(const hx_grid_points *p, int64_t first) {
    int32_t *positions = p->positions + first;
    float *weights = p->weights + first;
    const hx_ints points = hx_lane_numbers() + (int32_t)first, counts = points < (int32_t)p->count;
    hx_store_keys(positions, (hx_ints){0});
    hx_store(weights, hx_splat(1));
    for (int64_t axis = 0, taps = 1; axis < p->axes; axis++) {
        const hx_floats unit = gather_where(counts, p->grid + (p->axes - 1 - axis) * p->axis_step,
                                            (points & counts) * (int32_t)p->point_step);
        hx_ints along[4];
        hx_floats factors[4];
        const int count = taps_along(p->attr, p->attr->sample.mode, unit, (float)p->lengths[axis], along, factors);
        for (int64_t tap = taps - 1; tap >= 0; tap--) {
            const hx_ints outer = hx_load_keys(positions + tap * HX_GRID_POINTS);
            const hx_floats weight = hx_load(weights + tap * HX_GRID_POINTS);
            for (int i = 0; i < count; i++) {
                hx_store_keys(positions + (tap * count + i) * HX_GRID_POINTS,
                              nested(outer, p->lengths[axis], along[i]));
                hx_store(weights + (tap * count + i) * HX_GRID_POINTS, weight * factors[i]);
            }
        }
        taps *= count;
    }
}

void HX_ENTRY(grid_taps)(const hx_grid_points *points) {
    const hx_grid_points p = *points;
    int64_t first = 0;
    if (p.axes == 2 && p.attr->sample.mode == HX_LINEAR && p.point_step == 2 && p.axis_step == 1) {
        for (; first + HX_LANES <= p.count; first += HX_LANES) bilinear_taps(&p, first);
    }
    for (; first < p.count; first += HX_LANES) any_taps(points, first);
}
