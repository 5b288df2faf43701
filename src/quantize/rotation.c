#include "quantize/rotation.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "base/number.h"

/* This many vectors are rotated side by side, in vector registers. */
#define LANES 16

typedef float lanes[LANES];

static inline void add_multiple(float *restrict sums, const float *restrict numbers, float multiple) {
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) sums[lane] += multiple * numbers[lane];
}

static void centre(lanes *x, int64_t size) {
    lanes sums = {0};
    for (int64_t i = 0; i < size; i++) add_multiple(sums, x[i], 1);
    for (int64_t i = 0; i < size; i++) add_multiple(x[i], sums, -1 / (float)size);
}

static inline void butterfly(float *restrict a, float *restrict b) {
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) {
        float sum = a[lane] + b[lane];
        b[lane] = a[lane] - b[lane];
        a[lane] = sum;
    }
}

/* Rotates the vectors in `x` into `y`, and overwrites `x`. */
static void rotate_lanes(const hx_rotation *r, lanes *x, lanes *y) {
    int64_t size = r->size, runs = size / r->run;
    if (r->centres) centre(x, size);
    for (int64_t i = 0; i < size; i++)
        for (int lane = 0; lane < LANES; lane++) x[i][lane] *= r->signs[i];
    for (int64_t half = 1; half < r->run; half *= 2)
        for (int64_t start = 0; start < size; start += 2 * half)
            for (int64_t i = start; i < start + half; i++) butterfly(x[i], x[i + half]);
    memset(y, 0, (size_t)size * sizeof *y);
    for (int64_t to = 0; to < runs; to++) {
        for (int64_t from = 0; from < runs; from++) {
            float mixer = r->mixers[to * from % runs];
            for (int64_t i = 0; i < r->run; i++) add_multiple(y[to * r->run + i], x[from * r->run + i], mixer);
        }
    }
    for (int k = 0; k < r->mirror_count; k++) {
        lanes heights = {0};
        for (int64_t i = 0; i < size; i++) add_multiple(heights, y[i], r->mirrors[k][i]);
        for (int64_t i = 0; i < size; i++) add_multiple(y[i], heights, -2 * r->mirrors[k][i]);
    }
}

/* Element i of vector v is numbers[v * vector_step + i * element_step]. Lanes past the last vector repeat it. */
static void rotate(const hx_rotation *r, float *numbers, int64_t count, int64_t vector_step, int64_t element_step) {
    lanes *x = (lanes *)r->scratch, *y = x + r->size;
    for (int64_t first = 0; first < count; first += LANES) {
        float *vectors = numbers + first * vector_step;
        int64_t used = HX_MIN(count - first, LANES);
        for (int64_t i = 0; i < r->size; i++)
            for (int lane = 0; lane < LANES; lane++)
                x[i][lane] = vectors[HX_MIN(lane, used - 1) * vector_step + i * element_step];
        rotate_lanes(r, x, y);
        for (int64_t i = 0; i < r->size; i++)
            for (int lane = 0; lane < used; lane++) vectors[lane * vector_step + i * element_step] = y[i][lane];
    }
}

void hx_rotate_rows(const hx_rotation *r, float *matrix, int64_t count) { rotate(r, matrix, count, r->size, 1); }
void hx_rotate_columns(const hx_rotation *r, float *matrix, int64_t count) { rotate(r, matrix, count, 1, count); }

/* Scales a vector to unit length. One that has no direction becomes zero. */
static void normalize(float *vector, int64_t size) {
    double energy = 0;
    for (int64_t i = 0; i < size; i++) energy += (double)vector[i] * vector[i];
    for (int64_t i = 0; i < size; i++) vector[i] = isnormal(energy) ? (float)(vector[i] / sqrt(energy)) : 0;
}

/* Adds the reflection after which the direction of `from` becomes that of `to`. Overwrites both, and keeps `from`. Two
 * unit vectors are exchanged by the reflection whose normal is their difference. */
static void add_mirror(hx_rotation *r, float *from, float *to) {
    hx_rotate_rows(r, from, 1);
    normalize(from, r->size);
    normalize(to, r->size);
    for (int64_t i = 0; i < r->size; i++) from[i] -= to[i];
    normalize(from, r->size);
    r->mirrors[r->mirror_count++] = from;
}

hx_rotation *hx_rotation_create(hx_arena *arena, int64_t size, bool centres, uint64_t seed, const float *flattened) {
    int64_t run = size & -size, runs = size / run;
    hx_rotation *r = HX_NEW(arena, hx_rotation, 1);
    float *numbers = HX_NEW(arena, float, (size_t)(size * (4 + 2 * LANES)));
    float *largest = hx_arena_copy(arena, flattened, (size_t)size, sizeof *largest);
    if (!r || !numbers || !largest) return NULL;
    float *ones = numbers + 2 * size, *target = numbers + 3 * size, level = 1 / sqrtf((float)size);
    *r = (hx_rotation){size, run, .signs = numbers, .mixers = numbers + size, .scratch = numbers + 4 * size};
    for (int64_t i = 0; i < size; i++) r->signs[i] = hx_hash(&i, sizeof i, seed) & 1 ? level : -level;
    for (int64_t i = 0; i < runs; i++) {
        double angle = 2 * M_PI * (double)i / (double)runs;
        r->mixers[i] = (float)(cos(angle) + sin(angle));
    }
    for (int64_t i = 0; i < size; i++) ones[i] = target[i] = 1;
    if (centres) {
        add_mirror(r, ones, target);
        r->centres = true;
        /* The last mirror keeps means at zero only if its target has that mean. An odd size leaves one number 0. */
        for (int64_t i = 0; i < size; i++) target[i] = i % 2 ? -1 : i + 1 < size;
    }
    add_mirror(r, largest, target);
    return r;
}
