/* Fourier transforms of a few rows at once. Each lane of a vector works on its own, so a row's result does not depend
 * on the rows beside it. */
#ifndef HX_CPU_KERNELS_F32_FOURIER_H
#define HX_CPU_KERNELS_F32_FOURIER_H

#include "ir/op.h"

#define HX_LARGEST_RADIX 31

typedef struct hx_phasor {
    float real, imag;
} hx_phasor;

/* The next pass over `length` points, or 0 if it has only prime factors that are too large. */
static inline int hx_next_radix(int64_t length) {
    if (length % 4 == 0) return 4;
    for (int radix = 2; radix <= HX_LARGEST_RADIX; radix++)
        if (length % radix == 0) return radix;
    return 0;
}

/* A real signal of even length is taken as half as many complex `points`. Where no passes make up that many, they are
 * transformed by a convolution of a `padded` length that passes do make up: Bluestein's algorithm. */
typedef struct hx_fourier_tables {
    enum hx_fft_kind kind;
    int64_t length, points, padded;
    const hx_phasor *roots;  /* [padded]: exp(-2 pi i k / padded) */
    const hx_phasor *twists; /* [points + 1], which part the even and odd samples' spectra or join them; or NULL */
    const hx_phasor *chirp;  /* [points]: exp(-pi i k^2 / points); NULL unless padded */
    const hx_phasor *filter; /* [padded]: the transform of the chirp's conjugate, over `padded` */
} hx_fourier_tables;

/* Rows are dense. A complex row's imaginary parts lie a plane beyond its real ones. */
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
