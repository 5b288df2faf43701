/* The other files of a data set: .npy, .npz, and the EXIF of a JPEG or PNG. */
#include "formats/decoders/decoders.h"
#include "formats/decoders/picture.h"
#include "formats/decoders/zip.h"
#include "formats/npy.h"
#include "support/tensors.h"

static void turn_picture(const uint8_t *data, size_t size) {
    static const uint8_t pixels[] = {1, 2, 3, 4, 5, 6};
    hx_picture picture = hx_picture_upright((hx_picture){pixels, 3, 2, 1, 3, 1}, data, size);
    int sum = 0;
    for (int64_t i = 0; i < 6; i++) sum += *hx_picture_pixel(&picture, i / picture.width, i % picture.width);
    fuzz_require(sum == 21, "turning a picture changes its pixels");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const hx_host *host = fuzz_begin(16 << 20);
    hx_tensor_file file = {.arena.host = host, .mapping = hx_blob_borrow(host, data, size)};
    hx_error error = {0};
    hx_status status = hx_looks_like_zip((hx_span){data, size}) ? hx_npz_parse(&file, &error)
                                                                : hx_npy_parse(&file, "", data, size, &error);
    if (fuzz_succeeded(status, &error)) fuzz_read_tensors(&file);
    hx_tensor_file_close(&file);
    turn_picture(data, size);
    fuzz_end();
    return 0;
}
