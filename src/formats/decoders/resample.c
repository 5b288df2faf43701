#include <math.h>

#include "base/number.h"
#include "formats/decoders/picture.h"

enum { WEIGHT_BITS = 22 }; /* Pillow's fixed-point precision: a weighted sum of 8-bit pixels fits in 32 bits */
enum { ROWS_TOGETHER = 16 };

typedef struct filter {
    int64_t first, count;
    int32_t *weights;
} filter;

/* How far from its centre the filter reaches, in pixels of the coarser picture. */
static int support(hx_image_interpolation how) { return how == HX_INTERPOLATION_BICUBIC ? 2 : 1; }

static double weight_at(hx_image_interpolation how, int64_t source, double centre, double stretch) {
    double x = fabs(((double)source - centre + 0.5) * (1 / stretch)), a = -0.5;
    if (x >= support(how)) return 0;
    if (how != HX_INTERPOLATION_BICUBIC) return 1 - x;
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
}

static void make_filter(filter *f, hx_image_interpolation how, int64_t column, double scale, int64_t source_width) {
    double centre = ((double)column + 0.5) * scale, stretch = fmax(scale, 1), radius = stretch * support(how),
           total = 0;
    f->first = HX_MAX((int64_t)(centre - radius + 0.5), 0);
    f->count = HX_MIN((int64_t)(centre + radius + 0.5), source_width) - f->first;
    for (int64_t i = 0; i < f->count; i++) total += weight_at(how, f->first + i, centre, stretch);
    for (int64_t i = 0; i < f->count; i++)
        f->weights[i] = (int32_t)lround(weight_at(how, f->first + i, centre, stretch) / total * (1 << WEIGHT_BITS));
}

static uint8_t to_level(int32_t sum) { return (uint8_t)HX_MIN(HX_MAX(sum, 0) >> WEIGHT_BITS, UINT8_MAX); }

/* Writes one pixel. A grey one is summed three times, so that a coloured one needs no loop over its channels. */
static inline void apply_filter(const filter *f, const uint8_t *pixel, ptrdiff_t stride, int channels, uint8_t *out) {
    int32_t red = 1 << (WEIGHT_BITS - 1), green = red, blue = red;
    for (int64_t i = 0; i < f->count; i++) {
        red += pixel[i * stride] * f->weights[i];
        green += pixel[i * stride + channels / 2] * f->weights[i];
        blue += pixel[i * stride + channels - 1] * f->weights[i];
    }
    out[0] = to_level(red), out[channels / 2] = to_level(green), out[channels - 1] = to_level(blue);
}

bool hx_picture_resample(hx_arena *arena, hx_picture *picture, hx_image_interpolation how, int64_t width, int64_t first,
                         int64_t count) {
    double scale = (double)picture->width / (double)width;
    int channels = picture->channels;
    uint8_t *pixels = hx_arena_alloc(arena, (size_t)(picture->height * count), (size_t)channels);
    filter *filters = HX_NEW(arena, filter, (size_t)count);
    if (!pixels || !filters) return false;
    for (int64_t i = HX_MAX(0, -first); i < HX_MIN(count, width - first); i++) {
        if (!(filters[i].weights = HX_NEW(arena, int32_t, 2 * (size_t)(support(how) * ceil(scale)) + 1))) return false;
        make_filter(&filters[i], how, first + i, scale, picture->width);
    }

    /* A turned picture's rows lie side by side in memory, so a few are filtered together while they are in the cache.
     */
    for (int64_t top = 0; top < picture->height; top += ROWS_TOGETHER)
        for (int64_t i = 0; i < count; i++)
            for (int64_t row = top; row < HX_MIN(top + ROWS_TOGETHER, picture->height); row++)
                apply_filter(&filters[i], hx_picture_pixel(picture, row, filters[i].first), picture->column_stride,
                             channels, pixels + (row * count + i) * channels);
    *picture = (hx_picture){pixels, count, picture->height, channels, count * channels, channels};
    return true;
}
