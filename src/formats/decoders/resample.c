#include <math.h>

#include "base/number.h"
#include "formats/decoders/picture.h"

enum { WEIGHT_BITS = 22 }; /* Pillow's fixed-point precision: a weighted sum of 8-bit pixels fits in 32 bits */

typedef struct filter {
    int64_t first, count;
    int32_t *weights;
} filter;

static double triangle(int64_t source, double centre, double radius) {
    return fmax(0, 1 - fabs(((double)source - centre + 0.5) * (1 / radius)));
}

static void make_filter(filter *f, int64_t column, double scale, int64_t source_width) {
    double centre = ((double)column + 0.5) * scale, radius = fmax(scale, 1), total = 0;
    f->first = HX_MAX((int64_t)(centre - radius + 0.5), 0);
    f->count = HX_MIN((int64_t)(centre + radius + 0.5), source_width) - f->first;
    for (int64_t i = 0; i < f->count; i++) total += triangle(f->first + i, centre, radius);
    for (int64_t i = 0; i < f->count; i++)
        f->weights[i] = (int32_t)lround(triangle(f->first + i, centre, radius) / total * (1 << WEIGHT_BITS));
}

static uint8_t apply_filter(const filter *f, const uint8_t *samples, ptrdiff_t stride) {
    int32_t sum = 1 << (WEIGHT_BITS - 1);
    for (int64_t i = 0; i < f->count; i++) sum += samples[i * stride] * f->weights[i];
    return (uint8_t)HX_MIN(sum >> WEIGHT_BITS, UINT8_MAX);
}

bool hx_picture_resample(hx_arena *arena, hx_picture *picture, int64_t width, int64_t first, int64_t count) {
    double scale = (double)picture->width / (double)width;
    int channels = picture->channels;
    uint8_t *pixels = hx_arena_alloc(arena, (size_t)(picture->height * count), (size_t)channels);
    filter *filters = HX_NEW(arena, filter, (size_t)count);
    if (!pixels || !filters) return false;
    for (int64_t i = HX_MAX(0, -first); i < HX_MIN(count, width - first); i++) {
        if (!(filters[i].weights = HX_NEW(arena, int32_t, 2 * (size_t)ceil(scale) + 1))) return false;
        make_filter(&filters[i], first + i, scale, picture->width);
    }

    uint8_t *out = pixels;
    for (int64_t row = 0; row < picture->height; row++) {
        for (const filter *f = filters; f < filters + count; f++) {
            const uint8_t *source = hx_picture_pixel(picture, row, f->first);
            for (int c = 0; c < channels; c++) *out++ = apply_filter(f, source + c, picture->column_stride);
        }
    }
    *picture = (hx_picture){pixels, count, picture->height, channels, count * channels, channels};
    return true;
}
