/* WebP, by libwebp. */
#include <webp/decode.h>

#include "formats/decoders/pixels.h"

static hx_status fail(VP8StatusCode code, hx_error *error) {
    if (code == VP8_STATUS_OUT_OF_MEMORY) return hx_fail_memory(error);
    return hx_fail_damaged_image(code == VP8_STATUS_NOT_ENOUGH_DATA ? "the file ends too early" : "libwebp refuses it",
                                 error);
}

hx_status hx_decode_webp(hx_arena *arena, const uint8_t *file, size_t size, hx_pixels *out, hx_error *error) {
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return hx_fail(error, HX_VERSION_SKEW, "libwebp is not the one that hexcast was built with: build it again");
    VP8StatusCode code = WebPGetFeatures(file, size, &config.input);
    if (code != VP8_STATUS_OK) return fail(code, error);
    if (config.input.has_animation)
        return hx_fail(error, HX_UNSUPPORTED, "the image is an animation; save the frames that you want as images");
    HX_TRY(hx_pixels_create(arena, config.input.width, config.input.height, out, error));

    int row_bytes = config.input.width * HX_RGB;
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = true;
    config.output.u.RGBA = (WebPRGBABuffer){out->rgb, row_bytes, (size_t)(row_bytes * out->height)};
    code = WebPDecode(file, size, &config);
    return code == VP8_STATUS_OK ? HX_OK : fail(code, error);
}
