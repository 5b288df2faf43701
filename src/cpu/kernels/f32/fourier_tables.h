/* Fourier transforms of a few rows at once. Vector lanes never mix, so a row's result does not depend on the other rows
 * in the call. */
#ifndef HX_CPU_KERNELS_F32_FOURIER_TABLES_H
#define HX_CPU_KERNELS_F32_FOURIER_TABLES_H

#include "ir/op.h"

#define HX_LARGEST_RADIX 31

typedef struct hx_phasor {
    float real, imag;
} hx_phasor;

/* The radix of the next pass over `length` points, or 0 if no prime factor is at most HX_LARGEST_RADIX. */
static inline int hx_next_radix(int64_t length) {
    if (length % 4 == 0) return 4;
    for (int radix = 2; radix <= HX_LARGEST_RADIX; radix++)
        if (length % radix == 0) return radix;
    return 0;
}

/* A real signal of even `length` is transformed as half as many complex `points`. If `points` has too large a prime
 * factor, Bluestein's algorithm turns the transform into a convolution of the easier length `padded`. */
typedef struct hx_fourier_tables {
    enum hx_fft_kind kind;
    int64_t length, points, padded;
    const hx_phasor *roots;  /* [padded]: exp(-2 pi i k / padded) */
    const hx_phasor *twists; /* [points + 1]: split or join the spectra of even and odd samples; or NULL */
    const hx_phasor *chirp;  /* [points]: exp(-pi i k^2 / points); NULL unless padded */
    const hx_phasor *filter; /* [padded]: the transform of the chirp's conjugate, divided by `padded` */
} hx_fourier_tables;

/* Rows are dense. For complex data, the imaginary parts start `in_plane` or `out_plane` floats after the real parts. */
typedef struct hx_fourier_rows {
    const hx_fourier_tables *tables;
    int64_t rows; /* at most a vector's lanes */
    const float *in;
    float *out;
    int64_t in_plane, out_plane;
    float *scratch;
} hx_fourier_rows;

static inline size_t hx_fourier_scratch_floats(const hx_fourier_tables *tables, int64_t rows) {
    return (size_t)(4 * (tables->padded + 1) * rows);
}

#endif
