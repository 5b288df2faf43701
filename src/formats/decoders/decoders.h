/* The readers that hx_all_formats points to. They are documented in formats.h. */
#ifndef HX_FORMATS_DECODERS_DECODERS_H
#define HX_FORMATS_DECODERS_DECODERS_H

#include "formats/formats.h"

hx_status hx_npz_parse(hx_tensor_file *file, hx_error *error);
hx_status hx_images_plan(const hx_tensor_info *input, const hx_image_options *options, int64_t *out_batch,
                         hx_error *error);
hx_status hx_image_read_pixels(const hx_host *host, const char *path, const hx_tensor_info *input,
                               const hx_image_options *options, uint8_t *out, hx_error *error);

#endif
