/* Decodes uncompressed BMP of any bit depth. There is no standard library for BMP, and Pillow too has its own
 * reader. */
#include "base/number.h"
#include "formats/decoders/pixels.h"
#include "formats/decoders/zip.h"

enum { FILE_HEADER_BYTES = 14, OS2_HEADER_BYTES = 12, WINDOWS_HEADER_BYTES = 40, MASK_BYTES = 4 };
enum { UNCOMPRESSED = 0, BIT_FIELDS = 3 };

typedef struct bitmap {
    const uint8_t *file;
    size_t size;
    int64_t width, height; /* rows run upwards, unless the height is negative */
    unsigned bits, compression;
    uint64_t rows_offset, palette_offset, palette_count, palette_entry_bytes;
    uint32_t masks[HX_RGB]; /* the bits of each colour, used if a pixel has more than 8 bits */
} bitmap;

/* Reads a little-endian field of the file. Returns zero for a field beyond the end. */
static uint32_t field(const bitmap *b, size_t offset, size_t bytes) {
    return offset + bytes <= b->size ? (uint32_t)hx_little_endian(b->file + offset, bytes) : 0;
}

static void read_header(bitmap *b) {
    uint32_t header_bytes = field(b, FILE_HEADER_BYTES, 4);
    bool is_os2 = header_bytes == OS2_HEADER_BYTES;
    b->rows_offset = field(b, 10, 4);
    b->width = is_os2 ? (int32_t)field(b, 18, 2) : (int32_t)field(b, 18, 4);
    b->height = is_os2 ? (int32_t)field(b, 20, 2) : (int32_t)field(b, 22, 4);
    b->bits = field(b, is_os2 ? 24 : 28, 2);
    b->compression = is_os2 ? UNCOMPRESSED : field(b, 30, 4);
    b->palette_offset = FILE_HEADER_BYTES + (uint64_t)header_bytes;
    b->palette_entry_bytes = is_os2 ? 3 : 4;
    b->palette_count = is_os2 ? 0 : field(b, 46, 4);
    if (!b->palette_count && b->bits <= 8) b->palette_count = 1U << b->bits;
    for (int channel = 0; channel < HX_RGB; channel++) {
        unsigned depth = b->bits == 16 ? 5 : 8;
        uint32_t given = field(b, FILE_HEADER_BYTES + WINDOWS_HEADER_BYTES + (size_t)channel * MASK_BYTES, MASK_BYTES);
        b->masks[channel] =
            b->compression == BIT_FIELDS ? given : ((1U << depth) - 1) << depth * (2 - (unsigned)channel);
    }
}

static hx_status check_header(const bitmap *b, hx_error *error) {
    if (b->compression != UNCOMPRESSED && b->compression != BIT_FIELDS)
        return hx_fail(error, HX_UNSUPPORTED, "this BMP is compressed; convert it to PNG");
    bool has_palette = b->bits == 1 || b->bits == 4 || b->bits == 8;
    bool has_masks = (b->bits == 16 || b->bits == 24 || b->bits == 32) && b->masks[0] && b->masks[1] && b->masks[2];
    uint64_t header_end = b->palette_offset + (has_palette ? b->palette_count * b->palette_entry_bytes : 0);
    if ((!has_palette && !has_masks) || b->width < 1 || header_end > b->rows_offset)
        return hx_fail_damaged_image("its header is wrong", error);
    return HX_OK;
}

/* False if the pixel's index is beyond the palette. */
static bool read_pixel(const bitmap *b, const uint8_t *row, uint64_t column, uint8_t *rgb) {
    uint64_t bit = column * b->bits;
    if (b->bits > 8) {
        uint64_t pixel = hx_little_endian(row + bit / 8, b->bits / 8);
        for (int channel = 0; channel < HX_RGB; channel++)
            rgb[channel] = (uint8_t)((pixel & b->masks[channel]) * UINT8_MAX / b->masks[channel]);
        return true;
    }
    uint64_t index = (unsigned)row[bit / 8] >> (8 - b->bits - bit % 8) & ((1U << b->bits) - 1);
    if (index >= b->palette_count) return false;
    const uint8_t *bgr = b->file + b->palette_offset + index * b->palette_entry_bytes;
    for (int channel = 0; channel < HX_RGB; channel++) rgb[channel] = bgr[2 - channel];
    return true;
}

hx_status hx_decode_bmp(hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out, hx_error *error) {
    bitmap b = {file, size};
    read_header(&b);
    HX_TRY(check_header(&b, error));
    int64_t height = b.height < 0 ? -b.height : b.height;
    uint64_t row_bytes = (uint64_t)hx_ceil_div(b.width * b.bits, 32) * 4;
    if (b.rows_offset > size || (size - b.rows_offset) / row_bytes < (uint64_t)height)
        return hx_fail_damaged_image("the file ends too early", error);
    HX_TRY(hx_pixels_create(arena, b.width, height, out, error));
    for (int64_t row = 0; row < height; row++) {
        const uint8_t *stored = file + b.rows_offset + (uint64_t)row * row_bytes;
        uint8_t *rgb = hx_pixels_row(out, b.height < 0 ? row : height - 1 - row);
        for (int64_t column = 0; column < b.width; column++)
            if (!read_pixel(&b, stored, (uint64_t)column, rgb + column * HX_RGB))
                return hx_fail_damaged_image("a pixel is not in its palette", error);
    }
    return HX_OK;
}
