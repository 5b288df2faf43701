/* A Fourier transform is linear, so its gradient is its adjoint: the transform in the other direction. */
#include "autodiff/rules.h"

static hx_value *swap_parts(hx_builder *b, hx_value *z) { return hx_slice(b, z, 0, 1, 2, -1); }

/* For each bin of a real signal's half spectrum, how many bins of the full spectrum it represents: 1 or 2. */
static hx_value *multiplicities(hx_builder *b, int64_t length) {
    void *data = NULL;
    hx_value *counts = hx_new_constant(b, (hx_type){HX_F32, HX_SHAPE(length / 2 + 1)}, &data);
    for (int64_t k = 0; data && k < hx_count(counts); k++) ((float *)data)[k] = 2 * k % length ? 2 : 1;
    return counts;
}

hx_value *hx_fft_gradient(hx_builder *b, const hx_node *node, int operand, hx_value *g) {
    (void)operand;
    int64_t length = node->attr.fft.length;
    switch (node->attr.fft.kind) {
    case HX_FFT_FROM_REAL: return hx_fft(b, hx_div(b, g, multiplicities(b, length)), HX_FFT_TO_REAL, length);
    case HX_FFT_TO_REAL: return hx_mul(b, hx_fft(b, g, HX_FFT_FROM_REAL, length), multiplicities(b, length));
    default: return swap_parts(b, hx_fft(b, swap_parts(b, g), HX_FFT_COMPLEX, length));
    }
}
