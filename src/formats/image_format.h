/* Tells an image's format by its first bytes. */
#ifndef HX_FORMATS_IMAGE_FORMAT_H
#define HX_FORMATS_IMAGE_FORMAT_H

#include "base/error.h"

typedef enum hx_image_format {
    HX_NO_IMAGE,
    HX_IMAGE_JPEG,
    HX_IMAGE_PNG,
    HX_IMAGE_WEBP,
    HX_IMAGE_BMP,
    HX_IMAGE_OTHER /* a known format that there is no decoder for, such as GIF, TIFF or HEIC */
} hx_image_format;

#define HX_IMAGE_SIGNATURE_BYTES 32
#define HX_IMAGE_FORMATS "JPEG, PNG, WebP or BMP"

hx_image_format hx_image_format_of(const void *start, size_t size);

#endif
