/* torch.fft, the ops that it decomposes to, and the short-time transforms. */
#include <math.h>
#include <string.h>

#include "import/aten/complex.h"
#include "import/aten/families.h"

/* A rule's variant is the hx_fft_kind of the last transformed axis, combined with these flags. KIND masks the kind. */
enum { KIND = 3, INVERSE = 4, TWO_AXES = 8, ANY_AXES = 16 };
/* The normalization of a transform, numbered as in ATen: divide by 1, by sqrt(n) or by n. */
enum { BY_ONE, BY_ROOT, BY_LENGTH };

static hx_complex moved(hx_builder *b, hx_complex z, int from, int to) {
    hx_value *real = hx_move_axis(b, z.real, from, to);
    return (hx_complex){real, z.imag ? hx_move_axis(b, z.imag, from, to) : NULL};
}

static hx_complex swapped(hx_complex z) { return (hx_complex){z.imag, z.real}; }

/* Crops the last axis, or pads it with zeros. */
static hx_value *fitted(hx_builder *b, hx_value *x, int64_t length) {
    if (!hx_builder_ok(b)) return x; /* after a failure, x may be a dummy value with no axes */
    int64_t has = hx_dim(x, -1);
    return length <= has ? hx_slice(b, x, -1, 0, length, 1) : hx_pad(b, x, -1, 0, length - has, 0);
}

static hx_value *as_planes(hx_builder *b, hx_complex z, int64_t length) {
    hx_value *planes[] = {z.real, z.imag};
    for (int i = 0; i < 2; i++) planes[i] = hx_unsqueeze(b, fitted(b, planes[i], length), 0);
    return hx_concat(b, planes, 2, 0);
}

static hx_complex from_planes(hx_builder *b, hx_value *planes) {
    hx_value *real = hx_squeeze(b, hx_slice(b, planes, 0, 0, 1, 1), 0);
    return (hx_complex){real, hx_squeeze(b, hx_slice(b, planes, 0, 1, 1, 1), 0)};
}

/* Extends one part of a real signal's half spectrum to all bins. `sign` is 1 for the real part, -1 for the
 * imaginary. */
static hx_value *mirrored(hx_builder *b, hx_value *half, int64_t length, double sign) {
    int64_t missing = (length - 1) / 2;
    if (missing == 0) return half;
    return hx_concat(b, (hx_value *[]){half, hx_times(b, hx_slice(b, half, -1, missing, missing, -1), sign)}, 2, -1);
}

/* Transforms z along its last axis, without normalization. */
static hx_complex transform(hx_builder *b, hx_complex z, int how, int64_t length) {
    bool inverse = how & INVERSE;
    if (!hx_builder_ok(b)) return z;
    if ((how & KIND) == HX_FFT_TO_REAL) {
        z.imag = hx_imag_part(b, inverse ? z : hx_conjugate(b, z));
        return (hx_complex){hx_fft(b, as_planes(b, z, length / 2 + 1), HX_FFT_TO_REAL, length)};
    }
    if (z.imag) {
        z = from_planes(b, hx_fft(b, as_planes(b, inverse ? swapped(z) : z, length), HX_FFT_COMPLEX, length));
        return inverse ? swapped(z) : z;
    }
    z = from_planes(b, hx_fft(b, fitted(b, z.real, length), HX_FFT_FROM_REAL, length));
    if (inverse) z = hx_conjugate(b, z);
    if ((how & KIND) == HX_FFT_FROM_REAL) return z;
    hx_value *real = mirrored(b, z.real, length, 1);
    return (hx_complex){real, mirrored(b, z.imag, length, -1)};
}

static hx_complex normalized(hx_builder *b, hx_complex z, int64_t divisor, double length) {
    return divisor == BY_ONE ? z : hx_complex_times(b, z, 1 / (divisor == BY_ROOT ? sqrt(length) : length));
}

static bool needs_length(hx_call *call, const char *what, int64_t length, int64_t least) {
    if (length < least || length > HX_MAX_ELEMENTS)
        hx_builder_fail(call->b, HX_BAD_MODEL, "%s cannot be %lld", what, (long long)length);
    return hx_ok(call);
}

/* Transforms each of `axes` in turn. If its length is -1 or not given, the length comes from the tensor's shape. */
static void yield_transformed(hx_call *call, hx_complex z, int how, hx_ints axes, hx_ints lengths, int64_t divisor) {
    hx_builder *b = call->b;
    int kind = how & KIND, last = axes.count - 1;
    if (lengths.count && lengths.count != axes.count) hx_refuse(call, "it needs one length for each axis");
    if (kind == HX_FFT_FROM_REAL && z.imag) hx_refuse(call, "it takes a real tensor");
    double points = 1;
    for (int step = 0; step <= last && hx_needs_rank(call, z.real, 1, HX_MAX_RANK - 1); step++) {
        /* Only the last listed axis has a real signal. It goes first for a real input, and last for a real output. */
        int i = kind == HX_FFT_TO_REAL ? step : last - step, axis = hx_wrap_axis(call, axes.items[i], hx_rank(z.real));
        int64_t length = hx_dim(z.real, axis);
        if (i == last && kind == HX_FFT_TO_REAL) length = 2 * (length - 1);
        if (lengths.count && lengths.items[i] != -1) length = lengths.items[i];
        if (!needs_length(call, "a transform's length", length, 1)) return;
        z = moved(b, transform(b, moved(b, z, axis, -1), i == last ? how : how & INVERSE, length), -1, axis);
        points *= (double)length;
    }
    z = normalized(b, z, divisor, points);
    hx_yield(call, kind == HX_FFT_TO_REAL ? z.real : hx_join_pairs(b, z));
}

static void lower_fft(hx_call *call) {
    int how = call->variant;
    hx_complex z = hx_arg_complex(call, "self");
    hx_ints lengths = hx_arg_ints(call, how & (TWO_AXES | ANY_AXES) ? "s" : "n"), axes = hx_arg_ints(call, "dim");
    int64_t last_axes[HX_MAX_RANK] = {-8, -7, -6, -5, -4, -3, -2, -1};
    if (!hx_has_arg(call, "dim")) {
        int count = lengths.count ? HX_MIN(lengths.count, HX_MAX_RANK) : hx_rank(z.real);
        if (!(how & ANY_AXES)) count = how & TWO_AXES ? 2 : 1;
        axes = (hx_ints){last_axes + HX_MAX_RANK - count, count};
    }
    const char *norm = hx_arg_text(call, "norm", "backward");
    bool is_ortho = !strcmp(norm, "ortho"), is_forward = !strcmp(norm, "forward");
    if (!is_ortho && !is_forward && strcmp(norm, "backward") != 0) hx_refuse(call, "norm '%s' is not supported", norm);
    yield_transformed(call, z, how, axes, lengths,
                      is_ortho                         ? BY_ROOT
                      : is_forward == !(how & INVERSE) ? BY_LENGTH
                                                       : BY_ONE);
}

static void lower_decomposed(hx_call *call) {
    int how = call->variant;
    hx_complex z = hx_arg_complex(call, "self");
    hx_ints axes = hx_arg_ints(call, "dim");
    hx_ints lengths = {hx_call_alloc(call, (size_t)axes.count, sizeof(int64_t)), axes.count};
    if (!hx_ok(call)) return;
    for (int i = 0; i < axes.count; i++)
        lengths.items[i] = i == axes.count - 1 ? hx_arg_int(call, "last_dim_size", -1) : -1;
    if (!hx_arg_bool(call, "onesided", true)) how = HX_FFT_COMPLEX;
    if (!hx_arg_bool(call, "forward", true)) how |= INVERSE;
    yield_transformed(call, z, how, axes, lengths, hx_arg_int(call, "normalization", BY_ONE));
}

static void lower_frequencies(hx_call *call) {
    int64_t length = hx_arg_int(call, "n", 0);
    double spacing = hx_arg_real(call, "d", 1);
    hx_arg_dtype(call, "dtype", call->b->real);
    if (!needs_length(call, "n", length, 0)) return;
    bool is_real = call->variant == HX_FFT_FROM_REAL;
    void *data = NULL;
    hx_value *result =
        hx_new_constant(call->b, (hx_type){call->b->real, HX_SHAPE(is_real ? length / 2 + 1 : length)}, &data);
    for (int64_t k = 0; data && k < hx_count(result); k++)
        hx_store_real(call->b->real, data, (size_t)k,
                      (double)(is_real || 2 * k < length ? k : k - length) / ((double)length * spacing));
    hx_yield(call, result);
}

/* Short-time transforms */

typedef struct framing {
    int64_t size, hop, count;
    int64_t window_length;
    hx_complex window; /* padded to `size` elements */
} framing;

static framing read_framing(hx_call *call) {
    hx_builder *b = call->b;
    framing f = {.size = hx_arg_int(call, "n_fft", 0), .window = {&b->poison}};
    f.hop = hx_arg_int(call, "hop_length", f.size / 4);
    f.window_length = hx_arg_int(call, "win_length", f.size);
    if (!needs_length(call, "n_fft", f.size, 1) || !needs_length(call, "hop_length", f.hop, 1) ||
        !needs_length(call, "win_length", f.window_length, 1))
        return f;
    hx_shape shape = HX_SHAPE(f.window_length);
    f.window =
        hx_has_arg(call, "window") ? hx_arg_complex(call, "window") : (hx_complex){hx_full(b, b->real, shape, 1)};
    if (f.window_length > f.size || !hx_shape_equal(&f.window.real->type.shape, &shape))
        hx_builder_fail(b, HX_BAD_MODEL, "its window must have win_length elements, and no more than n_fft");
    int64_t before = (f.size - f.window_length) / 2, after = f.size - f.window_length - before;
    f.window.real = hx_pad(b, f.window.real, 0, before, after, 0);
    if (f.window.imag) f.window.imag = hx_pad(b, f.window.imag, 0, before, after, 0);
    return f;
}

static hx_shape with_last_axes(const hx_value *x, int dropped, hx_shape last) {
    hx_shape shape = x->type.shape;
    shape.rank = HX_MAX(shape.rank - dropped, 0);
    for (int axis = 0; axis < last.rank; axis++) shape.dims[shape.rank++] = last.dims[axis];
    return shape;
}

/* Cuts [..., samples] into frames [..., count, size]. The signal is reshaped into rows of one hop, so that a frame is a
 * few consecutive rows. That needs only slices, whereas a gather would need an index for every element. */
static hx_value *cut_frames(hx_builder *b, hx_value *x, const framing *f) {
    if (f->count == 1) return hx_unsqueeze(b, fitted(b, x, f->size), -2);
    int64_t hops = hx_ceil_div(f->size, f->hop), rows = f->count + hops - 1;
    hx_value **parts = (hx_value **)hx_builder_scratch(b, (size_t)hops, sizeof *parts);
    x = hx_reshape(b, fitted(b, x, rows * f->hop), with_last_axes(x, 1, HX_SHAPE(rows, f->hop)));
    for (int64_t i = 0; hx_builder_ok(b) && i < hops; i++)
        parts[i] = fitted(b, hx_slice(b, x, -2, i, f->count, 1), HX_MIN(f->hop, f->size - i * f->hop));
    return hx_builder_ok(b) ? hx_concat(b, parts, (int)hops, -1) : x;
}

/* Joins frames [..., count, size] into a signal [..., samples], adding them up where they overlap. */
static hx_value *overlap_add(hx_builder *b, hx_value *frames, const framing *f) {
    if (f->count == 1) return hx_squeeze(b, frames, -2);
    int64_t hops = hx_ceil_div(f->size, f->hop);
    hx_value *sum = NULL;
    frames = fitted(b, frames, hops * f->hop);
    for (int64_t i = 0; i == 0 || (hx_builder_ok(b) && i < hops); i++) {
        hx_value *rows = hx_pad(b, hx_slice(b, frames, -1, i * f->hop, f->hop, 1), -2, i, hops - 1 - i, 0);
        sum = sum ? hx_add(b, sum, rows) : rows;
    }
    sum = hx_reshape(b, sum, with_last_axes(sum, 2, HX_SHAPE((f->count + hops - 1) * f->hop)));
    return fitted(b, sum, (f->count - 1) * f->hop + f->size);
}

static bool frames_fit(hx_call *call, const framing *f) {
    if (f->count < 1 || f->count > HX_MAX_ELEMENTS / HX_MAX(f->size, f->hop) || f->size / f->hop >= HX_MANY)
        hx_builder_fail(call->b, HX_BAD_MODEL, "its frames do not fit the signal");
    return hx_ok(call);
}

/* The variant is true if this overload has `center`. `return_complex` is ignored: the result is pairs either way. */
static void lower_stft(hx_call *call) {
    hx_builder *b = call->b;
    hx_complex z = hx_arg_complex(call, "self");
    framing f = read_framing(call);
    if (!hx_needs_rank(call, z.real, 1, 2)) return;
    const char *mode = hx_arg_text(call, "pad_mode", call->variant ? "reflect" : "constant");
    bool centers = hx_arg_bool(call, "center", call->variant), aligns = hx_arg_bool(call, "align_to_window", false);
    hx_arg_irrelevant(call, "return_complex");
    int64_t margin = centers ? f.size / 2 : aligns ? (f.size - f.window_length) / 2 : 0;
    int64_t slack = hx_dim(z.real, -1) + (centers ? 2 * margin - f.size : aligns ? -f.window_length : -f.size);
    f.count = slack < 0 ? 0 : 1 + slack / f.hop;
    if (!frames_fit(call, &f)) return;
    z.real = cut_frames(b, hx_pad_both_ends(call, z.real, margin, mode), &f);
    if (z.imag) z.imag = cut_frames(b, hx_pad_both_ends(call, z.imag, margin, mode), &f);
    z = hx_complex_product(b, z, f.window);
    z = transform(b, z, hx_arg_bool(call, "onesided", !z.imag) ? HX_FFT_FROM_REAL : HX_FFT_COMPLEX, f.size);
    z = normalized(b, z, hx_arg_bool(call, "normalized", false) ? BY_ROOT : BY_ONE, (double)f.size);
    hx_yield_complex(call, moved(b, z, -1, -2));
}

/* Overlap-adds the frames, and returns `length` samples from `start` on. */
static hx_complex joined_frames(hx_builder *b, hx_complex frames, const framing *f, int64_t start, int64_t length) {
    hx_value *real = hx_slice(b, overlap_add(b, frames.real, f), -1, start, length, 1);
    return (hx_complex){real, frames.imag ? hx_slice(b, overlap_add(b, frames.imag, f), -1, start, length, 1) : NULL};
}

/* For each sample, the sum of the squared windows that cover it. As in PyTorch, a sum near zero is an error. */
static hx_complex envelope(hx_call *call, const framing *f, int64_t start, int64_t length) {
    hx_builder *b = call->b;
    hx_complex squares = hx_complex_product(b, f->window, f->window);
    squares.real = hx_expand(b, squares.real, HX_SHAPE(f->count, f->size));
    if (squares.imag) squares.imag = hx_expand(b, squares.imag, HX_SHAPE(f->count, f->size));
    hx_complex sums = joined_frames(b, squares, f, start, length);
    double least;
    if (!sums.imag && length > 0 && hx_as_scalar(hx_along(b, HX_OP_AMIN, sums.real, 0), &least) && least < 1e-11)
        hx_builder_fail(b, HX_BAD_MODEL,
                        "its windows add up to zero at some sample. Use a shorter hop, or center=True");
    return sums;
}

static void lower_istft(hx_call *call) {
    hx_builder *b = call->b;
    hx_complex z = hx_arg_complex(call, "self");
    framing f = read_framing(call);
    if (!hx_needs_rank(call, z.real, 2, 3)) return;
    f.count = hx_dim(z.real, -1);
    if (!frames_fit(call, &f)) return;
    bool is_complex = hx_arg_bool(call, "return_complex", false);
    hx_arg_irrelevant(call, "onesided"); /* a real result comes from the first half of the bins */
    int64_t start = hx_arg_bool(call, "center", true) ? f.size / 2 : 0, whole = (f.count - 1) * f.hop + f.size;
    int64_t length = hx_arg_int(call, "length", whole - 2 * start), known = HX_MIN(length, whole - start);
    if (!needs_length(call, "length", length, 0)) return;
    z = transform(b, moved(b, z, -1, -2), INVERSE | (is_complex ? HX_FFT_COMPLEX : HX_FFT_TO_REAL), f.size);
    int64_t divisor = hx_arg_bool(call, "normalized", false) ? BY_ROOT : BY_LENGTH;
    z = hx_complex_product(b, z, normalized(b, f.window, divisor, (double)f.size));
    z = joined_frames(b, z, &f, start, known);
    z = hx_complex_quotient(b, z, envelope(call, &f, start, known));
    z.real = fitted(b, z.real, length);
    if (z.imag) z.imag = fitted(b, z.imag, length);
    hx_yield(call, is_complex ? hx_join_pairs(b, z) : z.real);
}

const hx_rule hx_fourier_rules[] = {
    {"fft_fft", lower_fft, HX_FFT_COMPLEX},
    {"fft_fft2", lower_fft, HX_FFT_COMPLEX | TWO_AXES},
    {"fft_fftn", lower_fft, HX_FFT_COMPLEX | ANY_AXES},
    {"fft_ifft", lower_fft, HX_FFT_COMPLEX | INVERSE},
    {"fft_ifft2", lower_fft, HX_FFT_COMPLEX | INVERSE | TWO_AXES},
    {"fft_ifftn", lower_fft, HX_FFT_COMPLEX | INVERSE | ANY_AXES},
    {"fft_rfft", lower_fft, HX_FFT_FROM_REAL},
    {"fft_rfft2", lower_fft, HX_FFT_FROM_REAL | TWO_AXES},
    {"fft_rfftn", lower_fft, HX_FFT_FROM_REAL | ANY_AXES},
    {"fft_irfft", lower_fft, HX_FFT_TO_REAL | INVERSE},
    {"fft_irfft2", lower_fft, HX_FFT_TO_REAL | INVERSE | TWO_AXES},
    {"fft_irfftn", lower_fft, HX_FFT_TO_REAL | INVERSE | ANY_AXES},
    {"fft_hfft", lower_fft, HX_FFT_TO_REAL},
    {"fft_hfft2", lower_fft, HX_FFT_TO_REAL | TWO_AXES},
    {"fft_hfftn", lower_fft, HX_FFT_TO_REAL | ANY_AXES},
    {"fft_ihfft", lower_fft, HX_FFT_FROM_REAL | INVERSE},
    {"fft_ihfft2", lower_fft, HX_FFT_FROM_REAL | INVERSE | TWO_AXES},
    {"fft_ihfftn", lower_fft, HX_FFT_FROM_REAL | INVERSE | ANY_AXES},
    {"_fft_c2c", lower_decomposed, HX_FFT_COMPLEX},
    {"_fft_r2c", lower_decomposed, HX_FFT_FROM_REAL},
    {"_fft_c2r", lower_decomposed, HX_FFT_TO_REAL | INVERSE},
    {"fft_fftfreq", lower_frequencies, HX_FFT_COMPLEX},
    {"fft_rfftfreq", lower_frequencies, HX_FFT_FROM_REAL},
    {"stft", lower_stft, false},
    {"stft.center", lower_stft, true},
    {"istft", lower_istft},
    {0},
};
