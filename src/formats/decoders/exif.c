/* Finds the orientation that a camera recorded. Damaged metadata counts as none, as it does in a viewer. */
#include <string.h>

#include "formats/decoders/picture.h"
#include "formats/image_format.h"

enum { ORIENTATION_TAG = 0x0112, TIFF_ENTRY_BYTES = 12, JPEG_APP1 = 0xE1, JPEG_START_OF_SCAN = 0xDA };

typedef struct bytes {
    const uint8_t *data;
    size_t size;
    bool little_endian;
} bytes;

/* Reads an unsigned number of `width` bytes. Returns zero for a number beyond the end. */
static size_t read_number(bytes in, size_t offset, size_t width) {
    if (offset > in.size || width > in.size - offset) return 0;
    size_t number = 0;
    for (size_t i = 0; i < width; i++) number = number << 8 | in.data[offset + (in.little_endian ? width - 1 - i : i)];
    return number;
}

static bool has_text(bytes in, size_t offset, const char *text, size_t length) {
    return offset <= in.size && length <= in.size - offset && memcmp(in.data + offset, text, length) == 0;
}

static bytes rest_of(bytes in, size_t offset) { return (bytes){in.data + offset, in.size - offset}; }

static bytes find_in_jpeg(bytes file) {
    for (size_t at = 2; read_number(file, at, 1) == 0xFF; at += 2 + read_number(file, at + 2, 2)) {
        size_t marker = read_number(file, at + 1, 1);
        if (marker == JPEG_START_OF_SCAN) break;
        if (marker == JPEG_APP1 && has_text(file, at + 4, "Exif\0", 6)) return rest_of(file, at + 10);
    }
    return (bytes){0};
}

static bytes find_in_png(bytes file) {
    for (size_t at = 8; at < file.size; at += 12 + read_number(file, at, 4))
        if (has_text(file, at + 4, "eXIf", 4)) return rest_of(file, at + 8);
    return (bytes){0};
}

static bytes find_in_webp(bytes file) {
    file.little_endian = true;
    for (size_t at = 12; at < file.size; at += 8 + (read_number(file, at + 4, 4) + 1) / 2 * 2) {
        if (!has_text(file, at, "EXIF", 4) || file.size - at < 8) continue;
        return rest_of(file, at + (has_text(file, at + 8, "Exif\0", 6) ? 14 : 8));
    }
    return (bytes){0};
}

static bytes find_exif(bytes file) {
    switch (hx_image_format_of(file.data, file.size)) {
    case HX_IMAGE_JPEG: return find_in_jpeg(file);
    case HX_IMAGE_PNG: return find_in_png(file);
    case HX_IMAGE_WEBP: return find_in_webp(file);
    default: return (bytes){0};
    }
}

static size_t find_orientation(bytes file) {
    bytes tiff = find_exif(file);
    tiff.little_endian = has_text(tiff, 0, "II", 2);
    size_t directory = read_number(tiff, 4, 4), entry_count = read_number(tiff, directory, 2);
    for (size_t i = 0; i < entry_count; i++) {
        size_t entry = directory + 2 + i * TIFF_ENTRY_BYTES;
        if (read_number(tiff, entry, 2) == ORIENTATION_TAG) return read_number(tiff, entry + 8, 2);
    }
    return 1;
}

static hx_picture mirrored(hx_picture picture) {
    picture.origin = hx_picture_pixel(&picture, 0, picture.width - 1);
    picture.column_stride = -picture.column_stride;
    return picture;
}

hx_picture hx_picture_upright(hx_picture picture, const uint8_t *file, size_t file_size) {
    size_t orientation = find_orientation((bytes){file, file_size});
    if (orientation < 2 || orientation > 8) return picture;
    /* 1 to 4 are: as stored, mirrored, turned half round, upside down. 5 to 8 are the same after a transpose. */
    size_t flips = (orientation - 1) % 4;
    if (orientation > 4) picture = hx_picture_transposed(picture);
    if (flips == 1 || flips == 2) picture = mirrored(picture);
    if (flips >= 2) picture = hx_picture_transposed(mirrored(hx_picture_transposed(picture)));
    return picture;
}
