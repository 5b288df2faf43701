/* Fourier transforms, windows and mel filters. A signal's last axis has one element if it is real, and two if not. */
#include <math.h>

#include "import/onnx/ops/operands.h"

static hx_given read_signal(hx_call *call, const char *name, int least_rank, int most_rank) {
    hx_value *x = hx_arg(call, name);
    if (!hx_needs_rank(call, x, least_rank, most_rank) ||
        !hx_expect(call, hx_dim(x, -1) == 1 || hx_dim(x, -1) == 2,
                   "the last axis of its signal must have length 1 or 2"))
        return HX_ARG("self", x);
    return hx_dim(x, -1) == 1 ? HX_ARG("self", hx_squeeze(call->b, x, -1)) : HX_PAIRS("self", x);
}

static hx_value *first_half(hx_builder *b, hx_value *spectrum, int axis) {
    return hx_builder_ok(b) ? hx_slice(b, spectrum, axis, 0, hx_dim(spectrum, axis) / 2 + 1, 1) : spectrum;
}

static void transform(hx_call *call) {
    hx_builder *b = call->b;
    hx_given signal = read_signal(call, "input", 2, HX_MAX_RANK);
    int rank = hx_arg_tensor(call, "input")->shape.rank,
        axis = hx_arg_axis(call, "axis", rank, hx_onnx_opset(call) < 20 ? 1 : -2);
    bool inverse = hx_arg_bool(call, "inverse", false), is_onesided = hx_arg_bool(call, "onesided", false);
    bool is_real = signal.kind != HX_GIVEN_PAIRS;
    int64_t length = hx_arg_int(call, "dft_length", -1);
    const char *op = inverse                  ? (is_onesided ? "fft_irfft" : "fft_ifft")
                     : is_onesided && is_real ? "fft_rfft"
                                              : "fft_fft";
    hx_value *y = hx_aten_value(call, op, signal, HX_ARG("n", length), HX_ARG("dim", axis));
    hx_yield(call, !is_onesided ? y : inverse ? hx_unsqueeze(b, y, -1) : is_real ? y : first_half(b, y, axis));
}

static void short_time_transform(hx_call *call) {
    hx_builder *b = call->b;
    /* The specification asks for three axes, but PyTorch's exporters write a real signal with two. */
    bool is_plain = hx_arg_tensor(call, "signal")->shape.rank == 2;
    hx_given signal = is_plain ? HX_ARG("self", hx_arg(call, "signal")) : read_signal(call, "signal", 3, 3);
    hx_value *window = hx_arg_optional(call, "window");
    bool is_onesided = hx_arg_bool(call, "onesided", true), is_real = signal.kind != HX_GIVEN_PAIRS;
    if (!hx_ok(call)) return;
    int64_t hop = hx_arg_int(call, "frame_step", 0);
    int64_t size = hx_arg_int(call, "frame_length", window ? hx_count(window) : hx_dim(signal.value, 1));
    hx_value *y = hx_aten_value(call, "stft", signal, HX_ARG("n_fft", size), HX_ARG("hop_length", hop),
                                HX_ARG("window", window), HX_ARG("onesided", is_onesided && is_real));
    hx_tensor frames = *hx_arg_tensor(call, "signal");
    HX_REFUSE_IF(call, frames.lengths[2] || (window && hx_bounded_axes(hx_arg_tensor(call, "window"))),
                 "only the lengths of its batch and its time may depend on the data");
    if (frames.lengths[1]) {
        hx_assert(b, hx_is_above(b, frames.lengths[1], (double)size - 1), "the signal is shorter than one frame");
        frames.lengths[1] = hx_over(b, hx_plus(b, frames.lengths[1], (double)(hop - size)), (double)hop);
    }
    hx_yield_like(call, hx_transpose(b, is_onesided && !is_real ? first_half(b, y, 1) : y, 1, 2), &frames);
}

enum { HANN, HAMMING, BLACKMAN };

static void window(hx_call *call) {
    bool is_hamming = call->variant == HAMMING;
    double alpha = !is_hamming ? 0.5 : hx_onnx_opset(call) < 29 ? 25.0 / 46 : 0.54;
    hx_given size = HX_ARG("window_length", hx_arg_int(call, "size", 0)),
             periodic = HX_ARG("periodic", hx_arg_bool(call, "periodic", true));
    hx_given dtype = HX_DTYPE(hx_onnx_arg_dtype(call, "output_datatype", HX_F32, NULL));
    if (call->variant == BLACKMAN)
        hx_yield_aten(call, "blackman_window", size, periodic, dtype);
    else
        hx_yield_aten(call, "hamming_window", size, periodic, dtype, HX_ARG("alpha", hx_arg_real(call, "alpha", alpha)),
                      HX_ARG("beta", hx_arg_real(call, "beta", 1 - alpha)));
}

static double to_mel(double hertz) { return 2595 * log10(1 + hertz / 700); }
static double to_hertz(double mel) { return 700 * (pow(10, mel / 2595) - 1); }

/* Triangular filters whose corners are on whole bins. */
static void mel_weights(hx_call *call) {
    int64_t count = hx_arg_count(call, "num_mel_bins", 0), length = hx_arg_count(call, "dft_length", 0),
            bins = length / 2 + 1;
    double rate = hx_arg_real(call, "sample_rate", 0), lowest = to_mel(hx_arg_real(call, "lower_edge_hertz", 0));
    double step = (to_mel(hx_arg_real(call, "upper_edge_hertz", 0)) - lowest) / (double)(count + 2);
    hx_dtype dtype = hx_onnx_arg_dtype(call, "output_datatype", HX_F32, NULL);
    void *data = NULL;
    hx_value *weights = hx_new_constant(call->b, (hx_type){dtype, HX_SHAPE(bins, count)}, &data);
    for (int64_t filter = 0; data && filter < count; filter++) {
        double corners[3];
        for (int i = 0; i < 3; i++)
            corners[i] = floor((double)(length + 1) * to_hertz(lowest + step * (double)(filter + i)) / rate);
        for (int64_t bin = 0; bin < bins; bin++) {
            double at = (double)bin, foot = corners[at < corners[1] ? 0 : 2];
            double weight = at == corners[1] ? 1 : foot == corners[1] ? 0 : fmax((at - foot) / (corners[1] - foot), 0);
            hx_store_real(dtype, data, (size_t)(bin * count + filter), weight);
        }
    }
    hx_yield_tensor(call, hx_tensor_create(call->b, weights, dtype));
}

const hx_onnx_op hx_onnx_signal_ops[] = {
    {"DFT", "input dft_length axis", transform},
    {"STFT", "signal frame_step window frame_length", short_time_transform, .takes_bounded = true},
    {"HannWindow", "size", window, HANN},
    {"HammingWindow", "size", window, HAMMING},
    {"BlackmanWindow", "size", window, BLACKMAN},
    {"MelWeightMatrix", "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz", mel_weights},
    {0},
};
