/* Decoded images, and what is done to them before they become tensors. */
#ifndef HX_FORMATS_DECODERS_PICTURE_H
#define HX_FORMATS_DECODERS_PICTURE_H

#include "base/arena.h"
#include "hexcast/image.h"

/* A view of 8-bit pixels with interleaved channels. Turning, mirroring and cropping only change the view. */
typedef struct hx_picture {
    const uint8_t *origin;
    int64_t width, height;
    ptrdiff_t column_stride, row_stride;
    int channels;
} hx_picture;

static inline const uint8_t *hx_picture_pixel(const hx_picture *picture, int64_t row, int64_t column) {
    return picture->origin + row * picture->row_stride + column * picture->column_stride;
}

static inline hx_picture hx_picture_transposed(hx_picture p) {
    return (hx_picture){p.origin, p.height, p.width, p.row_stride, p.column_stride, p.channels};
}

/* The picture as a viewer shows it, by the EXIF orientation in the JPEG, PNG or WebP file that it came from. */
hx_picture hx_picture_upright(hx_picture picture, const uint8_t *file, size_t file_size);

/* Scales the picture horizontally to `width`, and keeps only `count` columns starting at `first`. Columns outside the
 * scaled picture are black. The result equals that of Pillow's antialiased filter, bit for bit. Returns false
 * when out of memory. */
bool hx_picture_resample(hx_arena *arena, hx_picture *picture, hx_image_interpolation how, int64_t width, int64_t first,
                         int64_t count);

#endif
