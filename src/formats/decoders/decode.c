/* Chooses the decoder for an image file. */
#include "formats/decoders/pixels.h"
#include "formats/image_format.h"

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
    return hx_fail(error, HX_BAD_FILE, "this is not a " HX_IMAGE_FORMATS " image; convert, repair or remove it");
}
