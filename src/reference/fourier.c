/* The discrete Fourier transform in double precision, split recursively by the length's prime factors. A large prime
 * factor takes quadratic time, so such lengths use Bluestein's convolution at a power of two. */
#include <math.h>

#include "reference/kernels.h"

typedef struct point {
    double real, imag;
} point;

typedef struct transform {
    int64_t length;
    point *roots; /* exp(-2 pi i k / length) */
} transform;

/* Transforms every `step`th point of `in` into `out`. `spare` is as long as `out`. */
static void split(const transform *t, const point *in, int64_t step, point *out, point *spare) {
    int64_t count = t->length / step, parts = 2;
    if (count == 1) {
        *out = *in;
        return;
    }
    while (count % parts != 0) parts++;
    int64_t each = count / parts;
    for (int64_t part = 0; part < parts; part++)
        split(t, in + part * step, step * parts, spare + part * each, out + part * each);
    for (int64_t k = 0; k < count; k++) {
        const point *term = spare + k % each;
        point sum = *term;
        for (int64_t part = 1, turn = k; part < parts; part++, turn += turn + k < count ? k : k - count) {
            point x = term[part * each], root = t->roots[turn * step];
            sum.real += x.real * root.real - x.imag * root.imag;
            sum.imag += x.real * root.imag + x.imag * root.real;
        }
        out[k] = sum;
    }
}

#define LARGEST_SPLIT_PRIME 127

/* The length to transform by splitting: `length` itself, or the padded length for Bluestein's convolution. */
static int64_t split_length(int64_t length) {
    int64_t rest = length, padded = 1;
    for (int64_t factor = 2; factor <= LARGEST_SPLIT_PRIME; factor++)
        while (rest % factor == 0) rest /= factor;
    while (padded < 2 * length) padded *= 2;
    return rest == 1 ? length : padded;
}

static point times(point x, point y) {
    return (point){x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real};
}
static point conjugate(point x) { return (point){x.real, -x.imag}; }

/* exp(-pi i k^2 / length). */
static point chirp(int64_t k, int64_t length) {
    double angle = -M_PI * (double)(k * k % (2 * length)) / (double)length;
    return (point){cos(angle), sin(angle)};
}

/* Fills `filter` with the spectrum of the chirp's conjugate. */
static void prepare_filter(const transform *t, int64_t length, point *in, point *filter, point *spare) {
    for (int64_t k = 0; k < t->length; k++) {
        int64_t distance = HX_MIN(k, t->length - k);
        in[k] = distance < length ? conjugate(chirp(distance, length)) : (point){0, 0};
    }
    split(t, in, 1, filter, spare);
}

/* Bluestein's transform of the first `length` points of `in`, which is overwritten. Conjugates give the inverse FFT. */
static void convolve(const transform *t, int64_t length, const point *filter, point *in, point *out, point *spare) {
    for (int64_t k = 0; k < t->length; k++) in[k] = k < length ? times(in[k], chirp(k, length)) : (point){0, 0};
    split(t, in, 1, out, spare);
    for (int64_t k = 0; k < t->length; k++) in[k] = conjugate(times(out[k], filter[k]));
    split(t, in, 1, out, spare);
    for (int64_t k = 0; k < length; k++)
        out[k] = times(times(conjugate(out[k]), chirp(k, length)), (point){1 / (double)t->length, 0});
}

/* Loads one row of input. For HX_FFT_TO_REAL it loads the conjugate of the full spectrum, to get an inverse. */
static void read_row(const hx_plain_call *call, int64_t row, point *points) {
    const hx_value *operand = call->node->in[0];
    int64_t length = call->attr->fft.length, width = hx_dim(operand, -1);
    int kind = call->attr->fft.kind;
    for (int64_t i = 0; i < width; i++) {
        bool is_real = kind == HX_FFT_FROM_REAL || (kind == HX_FFT_TO_REAL && 2 * i % length == 0);
        int64_t at = row * width + i;
        points[i] = (point){hx_real_at(call->dtype, call->in[0], at),
                            is_real ? 0 : hx_real_at(call->dtype, call->in[0], hx_count(operand) / 2 + at)};
        if (kind != HX_FFT_TO_REAL || is_real) continue;
        points[length - i] = points[i];
        points[i].imag *= -1;
    }
}

size_t hx_plain_fft_bytes(const hx_node *node) {
    return 5 * (size_t)split_length(node->attr.fft.length) * sizeof(point);
}

hx_status hx_plain_fft(const hx_plain_call *call) {
    const hx_value *result = call->node->out[0];
    int64_t length = call->attr->fft.length, width = hx_dim(result, -1);
    bool is_complex = call->attr->fft.kind != HX_FFT_TO_REAL;
    int64_t plane = is_complex ? hx_count(result) / 2 : hx_count(result);
    transform t = {split_length(length), call->scratch};
    point *in = t.roots + t.length, *out = in + t.length, *spare = out + t.length, *filter = spare + t.length;
    for (int64_t k = 0; k < t.length; k++) {
        double angle = -2 * M_PI * (double)k / (double)t.length;
        t.roots[k] = (point){cos(angle), sin(angle)};
    }
    if (t.length != length) prepare_filter(&t, length, in, filter, spare);
    for (int64_t row = 0; row < plane / width; row++) {
        read_row(call, row, in);
        if (t.length == length)
            split(&t, in, 1, out, spare);
        else
            convolve(&t, length, filter, in, out, spare);
        for (int64_t k = 0; k < width; k++) {
            hx_store_real(call->result_dtype, call->out[0], row * width + k, out[k].real);
            bool is_real = call->attr->fft.kind == HX_FFT_FROM_REAL && 2 * k % length == 0;
            if (is_complex)
                hx_store_real(call->result_dtype, call->out[0], plane + row * width + k, is_real ? 0 : out[k].imag);
        }
    }
    return HX_OK;
}
