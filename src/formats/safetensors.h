/* Parses .safetensors files, and writes them. The writer needs all shapes first, and then takes data piece by piece. */
#ifndef HX_FORMATS_SAFETENSORS_H
#define HX_FORMATS_SAFETENSORS_H

#include "base/file.h"
#include "formats/stored_tensor.h"

typedef struct hx_saved_tensor {
    const char *name;
    hx_type type;
    uint64_t position; /* the file offset at which the tensor's next piece is written */
} hx_saved_tensor;

#define HX_CHECKSUM_KEY "hexcast.checksum"

uint64_t hx_tensor_checksum(const char *name, const hx_type *type, const void *data);

/* Adds the header's entries to the file's tensors, which point into `data`. */
hx_status hx_safetensors_parse(hx_tensor_file *file, const uint8_t *data, size_t size, hx_error *error);

/* Opens the file, writes the header and sets each position. Once every tensor is whole, commit the file. */
hx_status hx_safetensors_begin(const hx_host *host, hx_output_file *file, const char *path, hx_saved_tensor *tensors,
                               size_t count, hx_error *error);
/* Like hx_safetensors_begin, for a file that is already open. On failure the file is discarded. */
hx_status hx_safetensors_write_header(const hx_host *host, hx_output_file *file, hx_saved_tensor *tensors, size_t count,
                                      hx_metadata metadata, hx_error *error);

void hx_safetensors_append(hx_output_file *file, hx_saved_tensor *tensor, const void *data, size_t bytes);
/* Appends along an axis other than the first. For example, appending [2,4,8] to a tensor of [2,12,8] along axis 1
 * writes 2 `pieces`, one for each index of the axes before it. `data` and the tensor are both split into `pieces` equal
 * parts, and the first `piece_bytes` of each part of `data` are appended to the same part of the tensor. */
void hx_safetensors_append_pieces(hx_output_file *file, hx_saved_tensor *tensor, const void *data, size_t data_bytes,
                                  size_t pieces, size_t piece_bytes);

#endif
