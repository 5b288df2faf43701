/* Stockham's FFT, which alternates between two buffers and needs no bit reversal. Several rows are interleaved point by
 * point, so each pass works on contiguous runs that share one twiddle factor. The runs grow with each pass, so later
 * passes fill whole vectors even when there is only one row. */
#include "cpu/kernels/f32/internal.h"

/* These unroll counts are enough to keep a butterfly of radix 5 or less in registers. */
#define UNROLL_TWICE _Pragma("GCC unroll 2")
#define UNROLL_FOUR_TIMES _Pragma("GCC unroll 4")

typedef struct pair {
    hx_floats real, imag;
} pair;

typedef struct planes {
    float *real, *imag;
} planes;

/* `now` holds the current data: for each point, one float from each of the `rows` rows. */
typedef struct workspace {
    const hx_fourier_tables *tables;
    int64_t rows;
    planes now, spare;
} workspace;

HX_INLINE pair load_pair(planes from, int64_t at, int64_t left) {
    return (pair){hx_load_up_to(from.real + at, left), hx_load_up_to(from.imag + at, left)};
}

HX_INLINE void store_pair(planes to, int64_t at, pair z, int64_t left) {
    hx_store_up_to(to.real + at, z.real, left);
    hx_store_up_to(to.imag + at, z.imag, left);
}

HX_INLINE pair sum(pair a, pair b) { return (pair){a.real + b.real, a.imag + b.imag}; }
HX_INLINE pair difference(pair a, pair b) { return (pair){a.real - b.real, a.imag - b.imag}; }
HX_INLINE pair plus_i_times(pair a, pair b) { return (pair){a.real - b.imag, a.imag + b.real}; }
HX_INLINE pair minus_i_times(pair a, pair b) { return (pair){a.real + b.imag, a.imag - b.real}; }

HX_INLINE pair plus_multiple(pair a, pair b, float factor) {
    return (pair){hx_fma(b.real, hx_splat(factor), a.real), hx_fma(b.imag, hx_splat(factor), a.imag)};
}

HX_INLINE pair product(pair z, hx_phasor by) {
    hx_floats real = hx_splat(by.real), imag = hx_splat(by.imag);
    return (pair){hx_fma(z.real, real, -(z.imag * imag)), hx_fma(z.real, imag, z.imag * real)};
}

/* The `radix`th roots of unity lie `spacing` apart in `roots`. */
HX_INLINE void odd_butterfly(pair *z, int radix, const hx_phasor *roots, int64_t spacing) {
    pair first = z[0], sums[HX_LARGEST_RADIX / 2], differences[HX_LARGEST_RADIX / 2];
    UNROLL_TWICE for (int j = 0; j < radix / 2; j++) {
        sums[j] = sum(z[j + 1], z[radix - 1 - j]);
        differences[j] = difference(z[j + 1], z[radix - 1 - j]);
        z[0] = sum(z[0], sums[j]);
    }
    UNROLL_TWICE for (int k = 1; k <= radix / 2; k++) {
        pair even = first, odd = {hx_zeros(), hx_zeros()};
        UNROLL_TWICE for (int j = 0, turn = k; j < radix / 2; j++) {
            even = plus_multiple(even, sums[j], roots[turn * spacing].real);
            odd = plus_multiple(odd, differences[j], roots[turn * spacing].imag);
            turn += turn + k < radix ? k : k - radix;
        }
        z[k] = plus_i_times(even, odd);
        z[radix - k] = minus_i_times(even, odd);
    }
}

HX_INLINE void even_butterfly(pair *z, int radix) {
    pair near_sum = sum(z[0], z[radix / 2]), near_difference = difference(z[0], z[radix / 2]);
    if (radix == 2) {
        z[0] = near_sum;
        z[1] = near_difference;
        return;
    }
    pair far_sum = sum(z[1], z[3]), far_difference = difference(z[1], z[3]);
    z[0] = sum(near_sum, far_sum);
    z[1] = minus_i_times(near_difference, far_difference);
    z[2] = difference(near_sum, far_sum);
    z[3] = plus_i_times(near_difference, far_difference);
}

/* Splits each of `done` transforms into `radix` shorter ones. `is_even` says that the radix is 2 or 4. */
HX_INLINE void run_pass(const workspace *w, int64_t done, int radix, bool is_even) {
    const hx_phasor *roots = w->tables->roots;
    planes from = w->now, to = w->spare;
    int64_t spacing = w->tables->padded / radix, run = done * w->rows, reach = spacing * w->rows;
    for (int64_t turn = 0; turn < spacing; turn += done) {
        for (int64_t i = 0, start = turn * w->rows; i < run; i += HX_LANES) {
            pair z[HX_LARGEST_RADIX];
            z[0] = load_pair(from, start + i, run - i);
            UNROLL_FOUR_TIMES for (int j = 1; j < radix; j++) z[j] = load_pair(from, start + j * reach + i, run - i);
            if (is_even)
                even_butterfly(z, radix);
            else
                odd_butterfly(z, radix, roots, spacing);
            store_pair(to, start * radix + i, z[0], run - i);
            UNROLL_FOUR_TIMES for (int k = 1; k < radix; k++)
                store_pair(to, start * radix + k * run + i, product(z[k], roots[k * turn]), run - i);
        }
    }
}

static void swap_buffers(workspace *w) { *w = (workspace){w->tables, w->rows, w->spare, w->now}; }
/* Swaps real and imaginary parts. Doing so before and after a forward transform gives the inverse transform. */
static void swap_parts(workspace *w) { w->now = (planes){w->now.imag, w->now.real}; }

static void run_passes(workspace *w) {
    for (int64_t done = 1; done < w->tables->padded; swap_buffers(w)) {
        int radix = hx_next_radix(w->tables->padded / done);
        switch (radix) {
        case 2: run_pass(w, done, 2, true); break;
        case 4: run_pass(w, done, 4, true); break;
        case 5: run_pass(w, done, 5, false); break;
        default: run_pass(w, done, radix, false);
        }
        done *= radix;
    }
}

static void modulate(const workspace *w, const hx_phasor *by, int64_t count) {
    for (int64_t k = 0; k < count; k++)
        store_pair(w->now, k * w->rows, product(load_pair(w->now, k * w->rows, w->rows), by[k]), w->rows);
}

static void clear(const workspace *w, float *plane, int64_t first, int64_t end) {
    memset(plane + first * w->rows, 0, (size_t)((end - first) * w->rows) * sizeof *plane);
}

static void transform(workspace *w) {
    const hx_fourier_tables *t = w->tables;
    if (t->chirp) {
        modulate(w, t->chirp, t->points);
        clear(w, w->now.real, t->points, t->padded);
        clear(w, w->now.imag, t->points, t->padded);
        run_passes(w);
        modulate(w, t->filter, t->padded);
        swap_parts(w);
    }
    run_passes(w);
    if (!t->chirp) return;
    swap_parts(w);
    modulate(w, t->chirp, t->points);
}

/* Converts between the spectrum of a real signal and the spectrum of (even samples + i * odd samples), either way. */
static void twist(workspace *w, float scale) {
    int64_t points = w->tables->points, rows = w->rows;
    for (int64_t k = 0; k <= points; k++) {
        pair z = load_pair(w->now, k * rows, rows), mirrored = load_pair(w->now, (points - k) * rows, rows);
        mirrored.imag = -mirrored.imag;
        z = sum(sum(z, mirrored), product(difference(z, mirrored), w->tables->twists[k]));
        store_pair(w->spare, k * rows, (pair){z.real * scale, z.imag * scale}, rows);
    }
    swap_buffers(w);
}

/* `to_step` and `from_step` count points, not floats, and may be negative. */
static void copy_points(const workspace *w, float *to, int64_t to_step, const float *from, int64_t from_step,
                        int64_t count, float sign) {
    for (int64_t k = 0, rows = w->rows; k < count; k++)
        hx_store_up_to(to + k * to_step * rows, hx_load_up_to(from + k * from_step * rows, rows) * sign, rows);
}

/* `rows` and `columns` are the shape of `out`. */
static void transpose(float *out, const float *in, int64_t rows, int64_t columns) {
    if (rows == 1 || columns == 1)
        memcpy(out, in, (size_t)(rows * columns) * sizeof *out);
    else
        HX_ENTRY(transpose)(&(hx_block){out, columns, rows, columns}, &(hx_source_block){in, rows});
}

static void read_complex(const workspace *w, const hx_fourier_rows *job, int64_t count) {
    transpose(w->now.real, job->in, count, w->rows);
    transpose(w->now.imag, job->in + job->in_plane, count, w->rows);
}

static void write_complex(const workspace *w, const hx_fourier_rows *job, int64_t count) {
    transpose(job->out, w->now.real, w->rows, count);
    transpose(job->out + job->out_plane, w->now.imag, w->rows, count);
}

/* A real signal's DC and Nyquist bins are real, so this clears their imaginary parts. */
static void make_ends_real(const workspace *w) {
    clear(w, w->now.imag, 0, 1);
    if (w->tables->twists) clear(w, w->now.imag, w->tables->points, w->tables->points + 1);
}

/* A buffer's two planes are adjacent, so together they can hold a whole real signal. Returns the start of both. */
static float *whole(planes buffer) { return HX_MIN(buffer.real, buffer.imag); }

static void from_real(workspace *w, const hx_fourier_rows *job) {
    const hx_fourier_tables *t = w->tables;
    if (t->twists) {
        float *samples = whole(w->spare);
        transpose(samples, job->in, t->length, w->rows);
        copy_points(w, w->now.real, 1, samples, 2, t->points, 1);
        copy_points(w, w->now.imag, 1, samples + w->rows, 2, t->points, 1);
        transform(w);
        store_pair(w->now, t->points * w->rows, load_pair(w->now, 0, w->rows), w->rows);
        twist(w, 0.5f);
    } else {
        transpose(w->now.real, job->in, t->length, w->rows);
        clear(w, w->now.imag, 0, t->points);
        transform(w);
    }
    make_ends_real(w);
    write_complex(w, job, t->length / 2 + 1);
}

static void to_real(workspace *w, const hx_fourier_rows *job) {
    const hx_fourier_tables *t = w->tables;
    read_complex(w, job, t->length / 2 + 1);
    make_ends_real(w);
    if (t->twists) {
        twist(w, 1);
    } else {
        int64_t last = (t->length - 1) * w->rows;
        copy_points(w, w->now.real + last, -1, w->now.real + w->rows, 1, t->length / 2, 1);
        copy_points(w, w->now.imag + last, -1, w->now.imag + w->rows, 1, t->length / 2, -1);
    }
    swap_parts(w);
    transform(w);
    swap_parts(w);
    float *samples = t->twists ? whole(w->spare) : w->now.real;
    if (t->twists) {
        copy_points(w, samples, 2, w->now.real, 1, t->points, 1);
        copy_points(w, samples + w->rows, 2, w->now.imag, 1, t->points, 1);
    }
    transpose(job->out, samples, w->rows, t->length);
}

void HX_ENTRY(fourier)(const hx_fourier_rows *job) {
    size_t plane = hx_fourier_scratch_floats(job->tables, job->rows) / 4;
    float *at = job->scratch;
    workspace w = {job->tables, job->rows, {at, at + plane}, {at + 2 * plane, at + 3 * plane}};
    if (w.tables->kind == HX_FFT_FROM_REAL) {
        from_real(&w, job);
    } else if (w.tables->kind == HX_FFT_TO_REAL) {
        to_real(&w, job);
    } else {
        read_complex(&w, job, w.tables->length);
        transform(&w);
        write_complex(&w, job, w.tables->length);
    }
}
