/* Fourier transforms. A unit is as many rows as a vector has lanes. The tables are computed in double precision. */
#include <math.h>

#include "cpu/steps/f32/common.h"

/* Long transforms take fewer rows at once, so that the two buffers stay within 1 MB. */
#define MOST_POINTS_AT_ONCE 65536

typedef struct fourier_step {
    const hx_float_kernels *kernels;
    hx_fourier_tables tables;
    int64_t rows, rows_at_once, in_width, out_width;
    hx_cpu_slot in, out;
} fourier_step;

static void run_fourier(const void *state, const hx_cpu_worker *worker, int64_t first, int64_t end) {
    const fourier_step *step = state;
    for (int64_t row = first * step->rows_at_once; row < end * step->rows_at_once; row += step->rows_at_once) {
        step->kernels->fourier(&(hx_fourier_rows){
            .tables = &step->tables,
            .rows = HX_MIN(step->rows_at_once, step->rows - row),
            .in = (const float *)hx_cpu_address(worker, step->in) + row * step->in_width,
            .out = (float *)hx_cpu_address(worker, step->out) + row * step->out_width,
            .in_plane = step->rows * step->in_width,
            .out_plane = step->rows * step->out_width,
            .scratch = worker->scratch,
        });
    }
}

/* exp(-2 pi i numerator / denominator). */
static hx_phasor turned(int64_t numerator, int64_t denominator) {
    double angle = -2 * M_PI * (double)(numerator % denominator) / (double)denominator;
    return (hx_phasor){(float)cos(angle), (float)sin(angle)};
}

static bool has_passes(int64_t length) {
    for (int radix = 1; radix; radix = hx_next_radix(length)) length /= radix;
    return length == 1;
}

/* The smallest length of at least `least` that is 2^n or 5 * 2^n. Such lengths have the fastest passes. */
static int64_t fast_length(int64_t least) {
    int64_t power = 8;
    while (power < least) power *= 2;
    return power / 8 * 5 >= least ? power / 8 * 5 : power;
}

static void make_chirp(hx_cpu_planner *planner, hx_fourier_tables *t) {
    hx_fourier_tables plain = {HX_FFT_COMPLEX, t->padded, t->padded, t->padded, t->roots};
    hx_phasor *chirp = hx_cpu_plan_memory(planner, t->points, sizeof *chirp);
    hx_phasor *filter = hx_cpu_plan_memory(planner, t->padded, sizeof *filter);
    float *taps = hx_cpu_plan_memory(planner, 2 * t->padded + hx_fourier_scratch_floats(&plain, 1), sizeof *taps);
    if (!t->roots || !chirp || !filter || !taps) return;
    float *imag = taps + t->padded;
    for (int64_t k = 0; k < t->points; k++) {
        chirp[k] = turned(k * k, 2 * t->points);
        taps[k] = taps[(t->padded - k) % t->padded] = chirp[k].real / (float)t->padded;
        imag[k] = imag[(t->padded - k) % t->padded] = -chirp[k].imag / (float)t->padded;
    }
    hx_cpu_floats(planner)->fourier(&(hx_fourier_rows){&plain, 1, taps, taps, t->padded, t->padded, imag + t->padded});
    for (int64_t k = 0; k < t->padded; k++) filter[k] = (hx_phasor){taps[k], imag[k]};
    t->chirp = chirp;
    t->filter = filter;
}

static hx_fourier_tables make_tables(hx_cpu_planner *planner, enum hx_fft_kind kind, int64_t length) {
    bool halves = kind != HX_FFT_COMPLEX && length % 2 == 0;
    hx_fourier_tables t = {kind, length, halves ? length / 2 : length};
    t.padded = has_passes(t.points) ? t.points : fast_length(2 * t.points - 1);
    hx_phasor *roots = hx_cpu_plan_memory(planner, t.padded, sizeof *roots);
    hx_phasor *twists = halves ? hx_cpu_plan_memory(planner, t.points + 1, sizeof *twists) : NULL;
    for (int64_t k = 0; roots && k < t.padded; k++) roots[k] = turned(k, t.padded);
    for (int64_t k = 0; twists && k <= t.points; k++) {
        hx_phasor root = turned(k, length);
        twists[k] = (hx_phasor){root.imag, kind == HX_FFT_FROM_REAL ? -root.real : root.real};
    }
    t.roots = roots;
    t.twists = twists;
    if (t.padded != t.points) make_chirp(planner, &t);
    return t;
}

static bool takes_fourier(const hx_node *node) { return node->op == HX_OP_FFT && hx_cpu_is_float_node(node); }

static void plan_fourier(hx_cpu_planner *planner, const hx_node *node) {
    const hx_value *in = node->in[0], *out = node->out[0];
    enum hx_fft_kind kind = (enum hx_fft_kind)node->attr.fft.kind;
    fourier_step step = {
        .kernels = hx_cpu_floats(planner),
        .tables = make_tables(planner, kind, node->attr.fft.length),
        .rows = hx_shape_span(&in->type.shape, kind != HX_FFT_FROM_REAL, hx_rank(in) - 1),
        .in_width = hx_dim(in, -1),
        .out_width = hx_dim(out, -1),
    };
    step.in = hx_cpu_read(planner, in);
    step.out = hx_cpu_write(planner, out);
    int64_t padded = step.tables.padded;
    step.rows_at_once = HX_MIN(HX_MIN(step.rows, step.kernels->lanes), HX_MAX(MOST_POINTS_AT_ONCE / padded, 1));
    int64_t units = hx_ceil_div(step.rows, step.rows_at_once);
    HX_ADD_STEP(planner, "fft", run_fourier, &step, .units = units,
                .cycles = (double)(units * padded) * (2 * log2((double)padded) + 10),
                .scratch_bytes = hx_fourier_scratch_floats(&step.tables, step.rows_at_once) * sizeof(float));
}

const hx_cpu_family hx_float_fourier = {takes_fourier, plan_fourier};
