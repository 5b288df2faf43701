/* The file readers that need a third-party library. They are called through pointers, which are NULL in hexcast-run, so
 * that it links no such library. */
#ifndef HX_FORMATS_FORMATS_H
#define HX_FORMATS_FORMATS_H

#include "formats/stored_tensor.h"
#include "hexcast/image.h"

typedef struct hx_data_formats {
    /* Parses the mapped file as a .npz, and adds its arrays to the file's tensors. */
    hx_status (*parse_npz)(hx_tensor_file *file, hx_error *error);
    /* Checks that images can feed this input, and gives how many images one call takes. Here and in read_pixels,
     * `options` is the result of hx_image_recipe. */
    hx_status (*plan_images)(const hx_tensor_info *input, const hx_image_options *options, int64_t *out_batch,
                             hx_error *error);
    /* Decodes an image, and gives it the input's size, layout and order of channels. Errors name the path. */
    hx_status (*read_pixels)(const hx_host *host, const char *path, const hx_tensor_info *input,
                             const hx_image_options *options, uint8_t *out, hx_error *error);
} hx_data_formats;

extern const hx_data_formats hx_plain_formats; /* .safetensors and .npy */
extern const hx_data_formats hx_all_formats;   /* also .npz and images; part of the compiler library */

hx_type hx_info_type(const hx_tensor_info *info);
/* Returns the axis of the 1 or 3 channels if the input is shaped like an image or a batch of images, and else -1. */
int hx_channel_axis(const hx_tensor_info *input);

#endif
