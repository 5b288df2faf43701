/* The discrete Fourier transform in double precision, split by the length's prime factors. */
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

/* The points whose transform is the result: for HX_FFT_TO_REAL, the whole spectrum's conjugate. */
static void read_row(const hx_plain_call *call, int64_t row, point *points) {
    const hx_value *operand = call->node->in[0];
    int64_t length = call->attr->fft.length, width = hx_dim(operand, -1);
    int kind = call->attr->fft.kind;
    const float *real = (const float *)call->in[0] + row * width;
    for (int64_t i = 0; i < width; i++) {
        bool is_real = kind == HX_FFT_FROM_REAL || (kind == HX_FFT_TO_REAL && 2 * i % length == 0);
        points[i] = (point){real[i], is_real ? 0 : real[hx_count(operand) / 2 + i]};
        if (kind != HX_FFT_TO_REAL || is_real) continue;
        points[length - i] = points[i];
        points[i].imag *= -1;
    }
}

size_t hx_plain_fft_bytes(const hx_node *node) { return 4 * (size_t)node->attr.fft.length * sizeof(point); }

hx_status hx_plain_fft(const hx_plain_call *call) {
    const hx_value *result = call->node->out[0];
    int64_t length = call->attr->fft.length, width = hx_dim(result, -1);
    bool is_complex = call->attr->fft.kind != HX_FFT_TO_REAL;
    int64_t plane = is_complex ? hx_count(result) / 2 : hx_count(result);
    transform t = {length, call->scratch};
    point *in = t.roots + length, *out = in + length, *spare = out + length;
    for (int64_t k = 0; k < length; k++) {
        double angle = -2 * M_PI * (double)k / (double)length;
        t.roots[k] = (point){cos(angle), sin(angle)};
    }
    for (int64_t row = 0; row < plane / width; row++) {
        read_row(call, row, in);
        split(&t, in, 1, out, spare);
        float *real = (float *)call->out[0] + row * width;
        for (int64_t k = 0; k < width; k++) {
            real[k] = (float)out[k].real;
            bool is_real = call->attr->fft.kind == HX_FFT_FROM_REAL && 2 * k % length == 0;
            if (is_complex) real[plane + k] = is_real ? 0 : (float)out[k].imag;
        }
    }
    return HX_OK;
}
