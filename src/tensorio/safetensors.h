/* Writes a .safetensors file whose shapes are known beforehand, a piece at a time. tensor_file.h reads them. */
#ifndef HX_TENSORIO_SAFETENSORS_H
#define HX_TENSORIO_SAFETENSORS_H

#include "base/file.h"
#include "base/host.h"
#include "ir/type.h"

typedef struct hx_saved_tensor {
    const char *name;
    hx_type type;
    uint64_t position; /* in the file, of its next piece */
} hx_saved_tensor;

/* Opens the file, writes the header and sets each position. Once every tensor is whole, commit the file. */
hx_status hx_safetensors_begin(const hx_host *host, hx_output_file *file, const char *path, hx_saved_tensor *tensors,
                               size_t count, hx_error *error);
void hx_safetensors_append(hx_output_file *file, hx_saved_tensor *tensor, const void *data, size_t bytes);

#endif
