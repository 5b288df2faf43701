/* Decodes image files to the pixels that Pillow's convert("RGB") gives: without alpha, colour profile or gamma. */
#ifndef HX_FORMATS_DECODERS_PIXELS_H
#define HX_FORMATS_DECODERS_PIXELS_H

#include "base/arena.h"

enum { HX_RGB = 3 };

typedef struct hx_pixels {
    uint8_t *rgb; /* rows from the top, with no gaps */
    int64_t width, height;
} hx_pixels;

/* The pixels are allocated in `arena`. A truncated or corrupt file is an error. */
typedef hx_status hx_decode_fn(hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out, hx_error *error);

hx_decode_fn hx_decode_image; /* calls one of the decoders below, chosen by the file's contents */
hx_decode_fn hx_decode_jpeg, hx_decode_png, hx_decode_webp, hx_decode_bmp;

/* Allocates the pixels for a decoder, after checking the image's size against the limit. */
hx_status hx_pixels_create(hx_arena *arena, int64_t width, int64_t height, hx_pixels *out, hx_error *error);
hx_status hx_fail_damaged_image(const char *detail, hx_error *error);

static inline uint8_t *hx_pixels_row(const hx_pixels *pixels, int64_t row) {
    return pixels->rgb + row * pixels->width * HX_RGB;
}

#endif
