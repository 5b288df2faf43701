#include "formats/decoders/pixels.h"

#include <inttypes.h>

#include "formats/image_format.h"

enum { MAX_PIXELS = 1 << 28 };

hx_status hx_fail_damaged_image(const char *detail, hx_error *error) {
    return hx_fail(error, HX_BAD_FILE, "the image is truncated or corrupt (%s); mend or remove it", detail);
}

hx_status hx_pixels_create(hx_arena *arena, int64_t width, int64_t height, hx_pixels *out, hx_error *error) {
    if (width < 1 || height < 1) return hx_fail_damaged_image("it has no pixels", error);
    if (width > MAX_PIXELS / height)
        return hx_fail(error, HX_UNSUPPORTED, "the image is %" PRId64 " by %" PRId64 ", over the limit of %d pixels",
                       width, height, MAX_PIXELS);
    *out = (hx_pixels){hx_arena_alloc(arena, (size_t)(width * height), HX_RGB), width, height};
    return out->rgb ? HX_OK : hx_fail_memory(error);
}

hx_status hx_decode_image(hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out, hx_error *error) {
    switch (hx_image_format_of(file, size)) {
    case HX_IMAGE_JPEG: return hx_decode_jpeg(arena, file, size, out, error);
    case HX_IMAGE_PNG: return hx_decode_png(arena, file, size, out, error);
    case HX_IMAGE_WEBP: return hx_decode_webp(arena, file, size, out, error);
    case HX_IMAGE_BMP: return hx_decode_bmp(arena, file, size, out, error);
    case HX_IMAGE_OTHER:
        return hx_fail(error, HX_UNSUPPORTED, "this format cannot be read; convert it to " HX_IMAGE_FORMATS);
    case HX_NO_IMAGE: break;
    }
    return hx_fail(error, HX_BAD_FILE, "this is no " HX_IMAGE_FORMATS " image; convert, mend or remove it");
}
