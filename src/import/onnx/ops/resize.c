/* Resizing, and sampling between pixels. A Resize becomes the IR's RESIZE if that reads the same positions. Any other
 * is applied one axis at a time, as a gather or as a product with a band matrix. */
#include <math.h>

#include "import/aten/banded.h"
#include "import/onnx/ops/operands.h"

enum { LONGEST_AXIS = 1 << 24 }; /* float32 holds every position up to here */
enum transform { HALF_PIXEL, PYTORCH_HALF_PIXEL, SYMMETRIC, ALIGN_CORNERS, ASYMMETRIC, TF_HALF_PIXEL, CROP };
enum rounding { HALF_DOWN, HALF_UP, DOWN, UP, UP_IF_SHRINKING };

typedef struct filter {
    enum hx_interpolation mode;
    enum transform transform;
    enum rounding rounding;
    bool antialiases, excludes_outside;
    double cubic_slope;
} filter;

typedef struct resized_axis {
    const filter *filter;
    int64_t in, out;
    double scale;      /* output pixels for each input pixel, which need not be out / in */
    double start, end; /* of the crop, as fractions of the axis */
} resized_axis;

/* The position in the input that output position i reads. */
static double source_of(const resized_axis *a, int64_t i) {
    double at = (double)i, centered = (at + 0.5) / a->scale - 0.5, last = (double)a->in - 1;
    double fraction = a->out > 1 ? at / (double)(a->out - 1) : 0;
    switch (a->filter->transform) {
    case HALF_PIXEL: return centered;
    case PYTORCH_HALF_PIXEL: return a->out > 1 ? centered : 0;
    case SYMMETRIC: return centered + ((double)a->in - (double)a->out / a->scale) / 2;
    case ALIGN_CORNERS: return fraction * last;
    case ASYMMETRIC: return at / a->scale;
    case TF_HALF_PIXEL: return centered + 0.5;
    default: return (a->start + (a->out > 1 ? fraction : 0.5) * (a->end - a->start)) * last;
    }
}

static bool is_unchanged(const resized_axis *a) {
    return a->in == a->out && a->scale == 1 && (a->filter->transform != CROP || (a->start == 0 && a->end == 1));
}

static int64_t nearest_to(const resized_axis *a, int64_t i) {
    /* A position that is a whole or a half number, but for rounding errors, is taken as one. */
    double source = source_of(a, i), halves = round(2 * source);
    if (fabs(2 * source - halves) < 1e-9) source = halves / 2;
    enum rounding rounding = a->filter->rounding;
    if (rounding == UP_IF_SHRINKING) rounding = a->scale < 1 ? UP : DOWN;
    source = rounding == HALF_DOWN ? ceil(source - 0.5)
             : rounding == HALF_UP ? floor(source + 0.5)
             : rounding == DOWN    ? floor(source)
                                   : ceil(source);
    return (int64_t)fmin(fmax(source, 0), (double)a->in - 1);
}

/* The IR's scale. The ratio of the sizes is preferred, since only that runs on the NPU as one op. */
static float step_of(const resized_axis *a) {
    double ratio = (double)a->in / (double)a->out;
    return fabs(ratio * a->scale - 1) < 1e-7 ? (float)a->in / (float)a->out : (float)(1 / a->scale);
}

/* Whether the IR's RESIZE, with these coordinates, reads the same positions along the axis. */
static bool reads_alike(const resized_axis *a, enum hx_coordinates coordinates) {
    float step = step_of(a), offset = coordinates == HX_HALF_PIXEL ? 0.5f : 0;
    if (coordinates == HX_ALIGN_CORNERS) return a->filter->mode != HX_NEAREST && a->filter->transform == ALIGN_CORNERS;
    if (is_unchanged(a)) return true;
    for (int64_t i = 0; i < a->out; i++) {
        bool agrees = a->filter->mode == HX_NEAREST
                          ? HX_MIN((int64_t)floorf(((float)i + offset) * step), a->in - 1) == nearest_to(a, i)
                          : fabs(((double)i + offset) * step - offset - source_of(a, i)) < 2e-7 * (double)a->in;
        if (!agrees) return false;
    }
    return true;
}

static double stretch_of(const resized_axis *a) { return a->filter->antialiases ? fmax(1 / a->scale, 1) : 1; }

/* The attributes of a RESIZE of `count` axes that equals this one. False if there are none. */
static bool find_direct(const resized_axis *axes, int count, hx_attr *out) {
    static const enum hx_coordinates candidates[] = {HX_ALIGN_CORNERS, HX_ASYMMETRIC, HX_HALF_PIXEL};
    const filter *f = axes->filter;
    if (f->transform == CROP || (f->mode == HX_CUBIC && (count != 2 || f->excludes_outside || f->cubic_slope != -0.75)))
        return false;
    int added = count == 1; /* a signal is resized as an image of one row */
    for (size_t choice = 0; choice < HX_COUNT(candidates); choice++) {
        *out = (hx_attr){.resize = {f->mode, candidates[choice], {1}, {1}}};
        int alike = 0;
        for (; alike < count && stretch_of(&axes[alike]) == 1 && reads_alike(&axes[alike], candidates[choice]);
             alike++) {
            const resized_axis *a = &axes[alike];
            bool is_aligned = candidates[choice] == HX_ALIGN_CORNERS;
            out->resize.size[added + alike] = a->out;
            out->resize.scale[added + alike] = !is_aligned  ? step_of(a)
                                               : a->out > 1 ? (float)(a->in - 1) / (float)(a->out - 1)
                                                            : 0;
        }
        if (alike == count) return true;
    }
    return false;
}

/* The IR's RESIZE of [N, C, spatial...] or of [N, spatial..., C]. NULL if it cannot do the job. */
static hx_value *resized_directly(hx_builder *b, hx_value *x, const resized_axis *axes) {
    int rank = hx_rank(x), count = rank - 2;
    if (count < 1 || count > HX_MAX_SPATIAL || x->type.dtype != HX_F32 || !is_unchanged(&axes[0])) return NULL;
    bool is_planar = is_unchanged(&axes[1]);
    hx_attr attr;
    if (!(is_planar || is_unchanged(&axes[rank - 1])) || !find_direct(&axes[1 + is_planar], count, &attr)) return NULL;
    if (count == 1) x = hx_unsqueeze(b, x, 1 + is_planar);
    if (is_planar) x = hx_move_axis(b, x, 1, -1);
    x = hx_emit(b, HX_OP_RESIZE, &x, 1, &attr);
    if (is_planar) x = hx_move_axis(b, x, -1, 1);
    return count == 1 ? hx_squeeze(b, x, 1 + is_planar) : x;
}

static double reach_of(const resized_axis *a) { return stretch_of(a) * (a->filter->mode == HX_LINEAR ? 1 : 2); }

/* A crop may read far outside. Those results are replaced afterwards, so they may be taken from nearby. */
static double center_of(const resized_axis *a, int64_t row) { return fmin(fmax(source_of(a, row), -1), (double)a->in); }

static double tap_weight(const resized_axis *a, double distance) {
    double d = fabs(distance) / stretch_of(a), slope = a->filter->cubic_slope;
    if (a->filter->mode == HX_LINEAR) return fmax(0, 1 - d);
    return d <= 1 ? ((slope + 2) * d - slope - 3) * d * d + 1 : d < 2 ? slope * (((d - 5) * d + 8) * d - 4) : 0;
}

static int64_t band_start(const hx_band *band, int64_t row) {
    const resized_axis *a = band->user;
    return (int64_t)fmin(fmax(center_of(a, row) - reach_of(a), 0), (double)a->in - 1);
}

/* Unless they are excluded, taps outside the axis read its nearest end. */
static double band_weight(const hx_band *band, int64_t row, int64_t column) {
    const resized_axis *a = band->user;
    double center = center_of(a, row), weight = 0;
    bool extends = !a->filter->excludes_outside;
    int64_t first = extends && column == 0 ? (int64_t)floor(center - reach_of(a)) : column;
    int64_t last = extends && column == a->in - 1 ? (int64_t)ceil(center + reach_of(a)) : column;
    for (int64_t tap = first; tap <= last; tap++) weight += tap_weight(a, (double)tap - center);
    return weight;
}

static hx_value *resized_along(hx_call *call, hx_value *x, int axis, const resized_axis *a) {
    hx_builder *b = call->b;
    if (a->filter->mode != HX_NEAREST) {
        int64_t width = (int64_t)fmin(2 * reach_of(a) + 2, (double)a->in);
        return hx_apply_band(call, &(hx_band){a->out, a->in, width, band_start, band_weight, a}, x, axis);
    }
    void *data = NULL;
    hx_value *indices = hx_new_constant(b, (hx_type){HX_I32, HX_SHAPE(a->out)}, &data);
    for (int64_t i = 0; data && i < a->out; i++) ((int32_t *)data)[i] = (int32_t)nearest_to(a, i);
    return hx_gather(b, x, indices, axis);
}

static hx_value *extrapolated(hx_builder *b, hx_value *y, int axis, const resized_axis *a, double number) {
    void *data = NULL;
    hx_value *outside = hx_new_constant(b, (hx_type){HX_BOOL, HX_SHAPE(a->out)}, &data);
    for (int64_t i = 0; data && i < a->out; i++)
        ((bool *)data)[i] = source_of(a, i) < 0 || source_of(a, i) > (double)a->in - 1;
    return hx_replace(b, y, hx_laid_along(b, outside, axis, hx_rank(y)), number);
}

/* Upsample, and Resize in opset 10, have no attribute but `mode`. */
static filter read_filter(hx_call *call) {
    static const enum hx_interpolation modes[] = {HX_NEAREST, HX_LINEAR, HX_CUBIC, HX_LINEAR};
    filter f = {modes[hx_arg_choice(call, "mode", "nearest linear cubic bilinear")], ASYMMETRIC, UP_IF_SHRINKING};
    if (hx_onnx_opset(call) < 11) return f;
    f.transform = hx_arg_choice(call, "coordinate_transformation_mode",
                                "half_pixel pytorch_half_pixel half_pixel_symmetric align_corners asymmetric "
                                "tf_half_pixel_for_nn tf_crop_and_resize");
    f.rounding = hx_arg_choice(call, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    f.antialiases = hx_arg_bool(call, "antialias", false) && f.mode != HX_NEAREST;
    f.excludes_outside = hx_arg_bool(call, "exclude_outside", false);
    f.cubic_slope = hx_arg_real(call, "cubic_coeff_a", -0.75);
    return f;
}

/* Sets each listed axis's scale. `sizes` gives them, unless it is empty. */
static void read_scales(hx_call *call, hx_ints listed, hx_ints sizes, hx_reals scales, resized_axis *axes) {
    enum { STRETCH, NOT_LARGER };
    int policy = hx_arg_choice(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    double common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < listed.count; i++) {
        resized_axis *a = &axes[listed.items[i]];
        a->scale = !sizes.count              ? scales.items[i]
                   : sizes.items[i] == a->in ? 1
                                             : (double)sizes.items[i] / (double)a->in;
        common = policy == NOT_LARGER ? fmin(common, a->scale) : fmax(common, a->scale);
    }
    for (int i = 0; i < listed.count; i++) {
        resized_axis *a = &axes[listed.items[i]];
        if (sizes.count && policy != STRETCH) a->scale = common;
        /* As in ONNX Runtime, a size from a scale is multiplied in float32, in which 10 * 0.7 is 7. */
        double size = sizes.count ? floor(a->scale * (double)a->in + 0.5) : floorf((float)a->scale * (float)a->in);
        if (a->scale == 1) continue;
        if (hx_expect(call, a->scale > 0 && size >= 0 && size <= LONGEST_AXIS && a->in <= LONGEST_AXIS,
                      "cannot resize an axis of %lld to %g", (long long)a->in, size))
            a->out = (int64_t)size;
    }
}

static bool read_axes(hx_call *call, const hx_shape *shape, const filter *f, resized_axis *axes) {
    for (int axis = 0; axis < shape->rank; axis++)
        axes[axis] = (resized_axis){f, shape->dims[axis], shape->dims[axis], 1, 0, 1};
    hx_ints listed = hx_arg_axis_list(call, "axes", shape->rank, shape->rank), sizes = hx_arg_ints(call, "sizes");
    /* In opset 10, Resize's second input is the scales. */
    hx_reals scales = hx_arg_reals(call, hx_onnx_opset(call) < 11 && hx_has_arg(call, "roi") ? "roi" : "scales");
    hx_reals crop = f->transform == CROP ? hx_arg_reals(call, "roi") : (hx_reals){0};
    hx_arg_irrelevant(call, "roi"); /* only a crop has one */
    if (!hx_expect(call,
                   (sizes.count ? sizes.count : scales.count) == listed.count &&
                       (!crop.count || crop.count == 2 * listed.count),
                   "it needs a size or a scale for each of %d axes", listed.count))
        return false;
    for (int i = 0; crop.count && i < listed.count; i++) {
        axes[listed.items[i]].start = crop.items[i];
        axes[listed.items[i]].end = crop.items[listed.count + i];
    }
    read_scales(call, listed, sizes, scales, axes);
    return hx_ok(call);
}

static hx_value *resized(hx_call *call, hx_value *x, const resized_axis *axes, double outside) {
    hx_builder *b = call->b;
    hx_shape shape = x->type.shape;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = axes[axis].out;
    if (!hx_shape_is_valid(&shape) || hx_shape_count(&shape) == 0) return hx_full(b, x->type.dtype, shape, 0);
    hx_value *direct = resized_directly(b, x, axes);
    if (direct) return direct;
    for (int axis = shape.rank - 1; axis >= 0; axis--)
        if (!is_unchanged(&axes[axis])) x = resized_along(call, x, axis, &axes[axis]);
    for (int axis = 0; axis < shape.rank; axis++)
        if (axes[axis].filter->transform == CROP && !is_unchanged(&axes[axis]))
            x = extrapolated(b, x, axis, &axes[axis], outside);
    return x;
}

/* A scale can resize a bounded axis, if the positions that it reads do not depend on the length. The padding then
 * repeats the last element, as is read past the end. Returns the prepared values, and sets the result's length. */
static hx_value *prepare_bounded(hx_call *call, hx_value *x, int axis, const resized_axis *a, hx_value **length) {
    hx_builder *b = call->b;
    const filter *f = a->filter;
    if ((f->transform != HALF_PIXEL && f->transform != ASYMMETRIC) || f->excludes_outside)
        return hx_refuse(
            call, "an axis whose length depends on the data needs half_pixel or asymmetric, without exclude_outside");
    hx_value *last = hx_binary_number(b, HX_OP_MAX, hx_plus(b, *length, -1), 0);
    hx_value *scaled = a->scale == floor(a->scale)
                           ? hx_times(b, *length, a->scale)
                           : hx_cast(b, hx_times(b, hx_cast(b, *length, HX_F32), a->scale), HX_I64);
    *length = hx_binary_number(b, HX_OP_MAX, hx_binary_number(b, HX_OP_MIN, scaled, (double)a->out), 0);
    return hx_gather(b, x, hx_min(b, hx_iota(b, HX_I64, a->in), last), axis);
}

static void resize(hx_call *call) {
    hx_builder *b = call->b;
    hx_tensor *x = hx_arg_tensor(call, "X");
    filter f = read_filter(call);
    resized_axis axes[HX_MAX_RANK];
    double outside = hx_arg_real(call, "extrapolation_value", 0);
    if (!read_axes(call, &x->shape, &f, axes)) return;
    HX_REFUSE_IF(call, hx_bounded_axes(x) && hx_arg_ints(call, "sizes").count,
                 "it needs scales if a length depends on the data");
    int changed = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) changed |= !is_unchanged(&axes[axis]) << axis;
    /* ONNX Runtime and PyTorch copy an image whose size stays the same, even if a scale is a little over 1. */
    bool keeps_size = f.transform != CROP && !(changed & hx_bounded_axes(x));
    for (int axis = 0; axis < x->shape.rank; axis++) keeps_size &= axes[axis].in == axes[axis].out;
    if (keeps_size) changed = 0;
    hx_value *y = hx_tensor_read(b, x);
    hx_tensor result = *x;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (changed >> axis & 1 && x->lengths[axis])
            y = prepare_bounded(call, y, axis, &axes[axis], &result.lengths[axis]);
    if (!hx_ok(call)) return;
    bool rounds = changed && f.mode != HX_NEAREST && !hx_has_float_dtype(y);
    if (changed) y = resized(call, rounds ? hx_cast(b, y, b->real) : y, axes, outside);
    if (rounds) {
        hx_value *lowest = hx_cast(b, hx_extreme_number(b, x->dtype, true), b->real);
        hx_value *highest = hx_cast(b, hx_extreme_number(b, x->dtype, false), b->real);
        y = hx_min(b, hx_max(b, hx_unary(b, HX_OP_ROUND, y), lowest), highest);
    }
    hx_yield_like(call, y, &result);
}

static void grid_sample(hx_call *call) {
    int mode = hx_arg_choice(call, "mode", "linear nearest cubic bilinear nearest bicubic") % 3;
    hx_yield_aten(call, "grid_sampler", HX_ARG("input", hx_arg_tensor(call, "X")),
                  HX_ARG("grid", hx_arg_tensor(call, "grid")), HX_ARG("interpolation_mode", mode),
                  HX_ARG("padding_mode", hx_arg_choice(call, "padding_mode", "zeros border reflection")),
                  HX_ARG("align_corners", hx_arg_bool(call, "align_corners", false)));
}

const hx_onnx_op hx_onnx_resize_ops[] = {
    {"Resize", "X roi scales sizes", resize, .takes_bounded = true},
    {"Upsample", "X scales", resize, .takes_bounded = true},
    {"GridSample com.microsoft.GridSample", "X grid", grid_sample},
    {"AffineGrid", "theta size", .aten = "affine_grid_generator"},
    {0},
};
