/* BMP, which hexcast decodes itself, and the choice of a decoder. The other formats' libraries have fuzzers of their
 * own. */
#include "formats/decoders/pixels.h"
#include "formats/image_format.h"
#include "support/tensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    hx_arena arena = {.host = fuzz_begin(16 << 20)};
    hx_pixels pixels;
    hx_error error = {0};
    hx_decode_fn *decode = hx_image_format_of(data, size) == HX_NO_IMAGE ? hx_decode_bmp : hx_decode_image;
    if (fuzz_succeeded(decode(&arena, data, size, &pixels, &error), &error))
        fuzz_require(pixels.rgb && pixels.width > 0 && pixels.height > 0, "an image has no pixels");
    hx_arena_free(&arena);
    fuzz_end();
    return 0;
}
