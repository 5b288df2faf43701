#include "runtime/guard.h"

#include "base/span.h"

/* Clipping may remove this share of a quantized tensor's energy. That is 20 dB, the lowest SQNR that a compile
 * accepts. */
#define MOST_CLIPPED_SHARE 0.01
/* Clipping is also allowed if no number is outside the range by more than this share of the range's width. In a small
 * tensor, one mild outlier can exceed MOST_CLIPPED_SHARE by itself. */
#define NEARBY_SHARE 0.25

static const char *role_of(const hx_value *value) { return value->role == HX_INPUT ? "input" : "state"; }

/* How far the number lies outside the range. */
static double excess_of(const hx_guard *guard, double number) {
    if (isinf(number) && guard->takes_infinity) return 0;
    if (number < guard->lowest) return guard->lowest - number;
    return number > guard->highest ? number - guard->highest : 0;
}

static bool is_nearby(const hx_guard *guard, double excess) {
    return excess <= NEARBY_SHARE * (guard->highest - (isinf(guard->lowest) ? 0 : guard->lowest));
}

/* Checks a tensor with numbers outside its range. It passes if they are allowed infinities, or safe to clip. */
static hx_status check_outliers(const hx_guard *guard, const hx_value *value, const void *data, hx_error *error) {
    double energy = 0, clipped = 0, worst_excess = 0, worst = 0;
    for (size_t i = 0, count = (size_t)hx_count(value); i < count; i++) {
        double number = hx_load_real(value->type.dtype, data, i), excess = excess_of(guard, number);
        bool is_mask = number < 0 && isinf(guard->lowest);
        if (isfinite(number) && !is_mask) energy += number * number;
        clipped += excess * excess;
        if (excess > worst_excess) worst_excess = excess, worst = number;
    }
    bool may_clip = is_nearby(guard, worst_excess) || (isfinite(clipped) && clipped <= MOST_CLIPPED_SHARE * energy);
    if (worst_excess == 0 || (guard->is_clipped && may_clip)) return HX_OK;
    int digits = hx_dtype_is_float(value->type.dtype) ? 4 : 16;
    return hx_fail(error, HX_BAD_INPUT,
                   "%s %s holds %.*g, and the program is right only from %.*g to %.*g: check the data's scale, or "
                   "compile with data like it as --calib",
                   role_of(value), value->name, digits, worst, digits, guard->lowest, digits, guard->highest);
}

hx_status hx_guard_check(const hx_guard *guard, const hx_value *value, const void *data, hx_error *error) {
    if (!guard->is_checked) return HX_OK;
    hx_span span = hx_span_of(value->type.dtype, data, (size_t)hx_count(value));
    if (span.has_nan && !guard->takes_nan)
        return hx_fail(error, HX_BAD_INPUT,
                       "%s %s holds NaN, which this program would turn into a number: replace it, or compile in fp32 "
                       "for the CPU",
                       role_of(value), value->name);
    double least = guard->is_divisor ? hx_least_magnitude(value->type.dtype, data, (size_t)hx_count(value)) : INFINITY;
    if (least < guard->least_peak)
        return hx_fail(error, HX_BAD_INPUT,
                       "%s %s comes within %.4g of zero, and float16 has no quotient or logarithm for a number under "
                       "%.4g: add an epsilon in the model, or compile with data like it as --calib",
                       role_of(value), value->name, least, guard->least_peak);
    double peak = hx_span_peak(span);
    if (peak > 0 && peak < guard->least_peak)
        return hx_fail(error, HX_BAD_INPUT,
                       "%s %s reaches only %.4g, and the program underflows below %.4g: check the data's scale, or "
                       "compile with data like it as --calib",
                       role_of(value), value->name, peak, guard->least_peak);
    bool is_inside = span.lowest >= guard->lowest && span.highest <= guard->highest;
    /* Real inputs often exceed a calibrated range a little, and then the span alone shows that they pass. */
    bool has_mild_ends = guard->is_clipped && isfinite(span.lowest) && isfinite(span.highest) &&
                         is_nearby(guard, fmax(excess_of(guard, span.lowest), excess_of(guard, span.highest)));
    return is_inside || has_mild_ends ? HX_OK : check_outliers(guard, value, data, error);
}
