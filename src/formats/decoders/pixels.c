#include "formats/decoders/pixels.h"

#include <inttypes.h>

enum { MAX_PIXELS = 1 << 28 };

hx_status hx_fail_damaged_image(const char *detail, hx_error *error) {
    return hx_fail(error, HX_BAD_FILE, "the image is truncated or corrupt (%s); repair or remove it", detail);
}

hx_status hx_pixels_create(hx_arena *arena, int64_t width, int64_t height, hx_pixels *out, hx_error *error) {
    if (width < 1 || height < 1) return hx_fail_damaged_image("it has no pixels", error);
    if (width > MAX_PIXELS / height)
        return hx_fail(error, HX_UNSUPPORTED, "the image is %" PRId64 " by %" PRId64 ", over the limit of %d pixels",
                       width, height, MAX_PIXELS);
    *out = (hx_pixels){hx_arena_alloc(arena, (size_t)(width * height), HX_RGB), width, height};
    return out->rgb ? HX_OK : hx_fail_memory(error);
}
