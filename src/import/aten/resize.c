/* Interpolation: resizing, and sampling on a grid. */
#include <math.h>

#include "import/aten/banded.h"
#include "import/aten/families.h"

enum filter { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };

typedef struct resizing {
    int axis_count;
    bool align_corners;
    int64_t size[HX_MAX_SPATIAL];
    float step[HX_MAX_SPATIAL]; /* input pixels per output pixel */
} resizing;

static hx_value *resized_operand(hx_call *call) { return hx_arg(call, hx_has_arg(call, "input") ? "input" : "self"); }

/* Reads the output sizes and sampling steps. A step comes from the scale factor, if given, not the rounded size. */
static bool read_resizing(hx_call *call, const hx_value *x, resizing *out) {
    static const char *const factor_names[] = {"scales_d", "scales_h", "scales_w"};
    hx_ints sizes = hx_arg_ints(call, "output_size");
    hx_reals factors = hx_arg_reals(call, "scale_factors");
    if (!hx_needs_rank(call, x, 3, 2 + HX_MAX_SPATIAL)) return false;
    int count = hx_rank(x) - 2;
    if (HX_MAX(sizes.count, factors.count) != count || (sizes.count && factors.count)) {
        hx_builder_fail(call->b, HX_BAD_MODEL, "it needs either a size or a factor for each of %d axes", count);
        return false;
    }
    *out = (resizing){.axis_count = count, .align_corners = hx_arg_bool(call, "align_corners", false)};
    for (int i = 0; i < count; i++) {
        const char *name = count == 1 ? "scales" : factor_names[HX_MAX_SPATIAL - count + i];
        double factor = factors.count ? factors.items[i] : hx_arg_real(call, name, 0);
        int64_t length = hx_dim(x, 2 + i);
        double size = sizes.count ? (double)sizes.items[i] : floor((double)length * factor);
        if (length == 0 || !(size >= 1 && size <= (double)HX_MAX_ELEMENTS)) {
            hx_builder_fail(call->b, HX_BAD_MODEL, "cannot resize an axis of %lld to %g", (long long)length, size);
            return false;
        }
        out->size[i] = (int64_t)size;
        if (out->align_corners)
            out->step[i] = size > 1 ? (float)(length - 1) / (float)(size - 1) : 0;
        else
            out->step[i] = factor > 0 ? (float)(1 / factor) : (float)length / (float)size;
    }
    return hx_ok(call);
}

static hx_value *real_pixels(hx_call *call, hx_value *x) {
    return hx_has_float_dtype(x) ? x : hx_refuse(call, "interpolating integers is not supported: call .float() first");
}

/* If the output's height plus width is at most this, PyTorch's CPU kernel for nearest resizing ignores the scale factor
 * on any axis whose length stays the same or doubles. */
#define SMALL_IMAGE 128

static bool ignores_factor(enum filter filter, const resizing *to, int64_t length, int64_t size) {
    if (filter == LINEAR) return size == length;
    bool is_small = to->axis_count == 2 && to->size[0] + to->size[1] <= SMALL_IMAGE;
    return filter == NEAREST && is_small && (size == length || size == 2 * length);
}

static void lower_upsample(hx_call *call) {
    hx_builder *b = call->b;
    enum filter filter = call->variant;
    hx_value *x = resized_operand(call);
    resizing to;
    if (!read_resizing(call, x, &to)) return;

    hx_attr attr = {.resize = {.mode = HX_NEAREST, .coordinates = filter == NEAREST ? HX_ASYMMETRIC : HX_HALF_PIXEL}};
    if (filter >= LINEAR) attr.resize.mode = filter == LINEAR ? HX_LINEAR : HX_CUBIC;
    if (to.align_corners) attr.resize.coordinates = HX_ALIGN_CORNERS;
    /* A 1-D signal is resized as an image with one row. */
    int added = to.axis_count == 1;
    attr.resize.size[0] = 1;
    attr.resize.scale[0] = 1;
    for (int i = 0; i < to.axis_count; i++) {
        attr.resize.size[added + i] = to.size[i];
        int64_t length = hx_dim(x, 2 + i);
        if (ignores_factor(filter, &to, length, to.size[i])) to.step[i] = (float)length / (float)to.size[i];
        attr.resize.scale[added + i] = to.step[i];
    }
    x = filter >= LINEAR ? real_pixels(call, x) : hx_cast(b, x, b->real);
    x = hx_move_axis(b, added ? hx_unsqueeze(b, x, 2) : x, 1, -1);
    x = hx_move_axis(b, hx_emit(b, HX_OP_RESIZE, &x, 1, &attr), -1, 1);
    hx_yield(call, added ? hx_squeeze(b, x, 2) : x);
}

/* The antialiasing filter: a triangle for LINEAR, and Keys's cubic with a = -1/2 for CUBIC. */
static double filter_weight(enum filter filter, double distance) {
    if (filter == LINEAR) return fmax(0, 1 - distance);
    if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
    return distance < 2 ? -0.5 * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

typedef struct antialias {
    enum filter filter;
    double step, stretch; /* input pixels per output pixel, and how much the filter is widened when shrinking */
} antialias;

static double reach_of(const antialias *a) { return a->stretch * (a->filter == LINEAR ? 1 : 2); }

static int64_t antialias_start(const hx_band *band, int64_t row) {
    const antialias *a = band->user;
    return (int64_t)fmin(fmax(a->step * ((double)row + 0.5) - 0.5 - reach_of(a), 0), (double)band->columns);
}

static double antialias_weight(const hx_band *band, int64_t row, int64_t column) {
    const antialias *a = band->user;
    return filter_weight(a->filter, fabs((double)column + 0.5 - a->step * ((double)row + 0.5)) / a->stretch);
}

static hx_value *antialias_last_axis(hx_call *call, hx_value *x, enum filter filter, int64_t size, double step) {
    antialias a = {filter, step, fmax(step, 1)};
    int64_t length = hx_dim(x, -1), width = (int64_t)fmin(2 * reach_of(&a) + 2, (double)length);
    hx_band band = {size, length, width, antialias_start, antialias_weight, &a};
    return hx_apply_band(call, &band, x, hx_rank(x) - 1);
}

static void lower_antialiased(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *x = real_pixels(call, resized_operand(call));
    resizing to;
    if (!hx_needs_rank(call, x, 4, 4) || !read_resizing(call, x, &to)) return;
    if (b->real == HX_F64 && !hx_is_constant(x)) hx_refuse(call, "it is not supported in float64: call .float() first");
    if (to.size[1] != hx_dim(x, 3)) x = antialias_last_axis(call, x, call->variant, to.size[1], to.step[1]);
    if (hx_ok(call) && to.size[0] != hx_dim(x, 2)) {
        x = antialias_last_axis(call, hx_transpose(b, x, 2, 3), call->variant, to.size[0], to.step[0]);
        x = hx_transpose(b, x, 2, 3);
    }
    hx_yield(call, x);
}

static void lower_grid_sampler(hx_call *call) {
    static const int modes[] = {HX_LINEAR, HX_NEAREST, HX_CUBIC};
    static const int paddings[] = {HX_PAD_CONSTANT, HX_PAD_EDGE, HX_PAD_REFLECT};
    hx_builder *b = call->b;
    uint64_t mode = hx_arg_int(call, "interpolation_mode", 0), padding = hx_arg_int(call, "padding_mode", 0);
    HX_REFUSE_IF(call, mode >= HX_COUNT(modes) || padding >= HX_COUNT(paddings),
                 "its interpolation or padding mode is not supported");
    hx_attr attr = {.sample = {modes[mode], paddings[padding], hx_arg_bool(call, "align_corners", false)}};
    hx_value *in[] = {hx_move_axis(b, hx_arg(call, "input"), 1, -1), hx_arg(call, "grid")};
    hx_yield(call, hx_move_axis(b, hx_emit(b, HX_OP_GRID_SAMPLE, in, 2, &attr), -1, 1));
}

/* The centers of `count` pixels, on the scale from -1 to 1. */
static hx_value *pixel_centers(hx_builder *b, int64_t count, bool align_corners) {
    hx_value *centered = hx_plus(b, hx_times(b, hx_iota(b, b->real, count), 2), (double)(1 - count));
    return hx_over(b, centered, (double)HX_MAX(1, count - align_corners));
}

static void lower_affine_grid(hx_call *call) {
    hx_builder *b = call->b;
    hx_value *theta = hx_arg(call, "theta");
    hx_shape size = hx_arg_shape(call, "size");
    bool align_corners = hx_arg_bool(call, "align_corners", false);
    int count = size.rank - 2;
    if ((count != 2 && count != 3) || !hx_shape_is_valid(&size))
        hx_builder_fail(b, HX_BAD_MODEL, "the size must be a shape of 4 or 5 axes");
    if (!hx_ok(call)) return;

    hx_shape pixels = {.rank = count + 1}, grid = size;
    for (int i = 0; i < count; i++) pixels.dims[i] = grid.dims[1 + i] = size.dims[2 + i];
    pixels.dims[count] = 1;
    grid.dims[count + 1] = count;
    hx_value *coordinates[HX_MAX_SPATIAL + 1];
    for (int i = 0; i < count; i++) {
        hx_value *centers = hx_laid_along(b, pixel_centers(b, pixels.dims[i], align_corners), i, pixels.rank);
        coordinates[count - 1 - i] = hx_expand(b, centers, pixels);
    }
    coordinates[count] = hx_full(b, b->real, pixels, 1);
    hx_value *points = hx_concat(b, coordinates, count + 1, -1);
    points = hx_reshape(b, points, HX_SHAPE(hx_count(coordinates[count]), count + 1));
    hx_yield(call, hx_reshape(b, hx_matmul(b, points, theta, false, true), grid));
}

const hx_rule hx_resize_rules[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", lower_upsample, NEAREST},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", lower_upsample, NEAREST_EXACT},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", lower_upsample, LINEAR},
    {"upsample_bicubic2d", lower_upsample, CUBIC},
    {"_upsample_bilinear2d_aa", lower_antialiased, LINEAR},
    {"_upsample_bicubic2d_aa", lower_antialiased, CUBIC},
    {"grid_sampler grid_sampler_2d grid_sampler_3d", lower_grid_sampler},
    {"affine_grid_generator", lower_affine_grid},
    {0},
};
