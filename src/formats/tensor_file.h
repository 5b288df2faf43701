/* A mapped file of named tensors: .safetensors, .npy or .npz. Values stay in the file until they are read. */
#ifndef HX_FORMATS_TENSOR_FILE_H
#define HX_FORMATS_TENSOR_FILE_H

#include "base/arena.h"
#include "base/blob.h"
#include "ir/type.h"

typedef struct hx_data_formats hx_data_formats;

typedef struct hx_stored_tensor {
    const char *name; /* empty in a .npy */
    hx_type type;
    const char *unreadable; /* what it holds, if that is no plain number; nothing but the name is then set */
    bool is_unsigned;       /* with HX_I32 or HX_I64: the unsigned type of that width, which hx_dtype lacks */
    bool big_endian, column_major;
    const uint8_t *data; /* of any alignment */
} hx_stored_tensor;

typedef struct hx_tensor_file {
    hx_arena arena;
    hx_blob *mapping;
    HX_LIST(hx_blob *) unpacked; /* what holds the members of an archive */
    HX_LIST(hx_stored_tensor) tensors;
    const char *staged_from, *checksum; /* the metadata that safetensors.h describes, or NULL */
} hx_tensor_file;

/* Tells the format by the contents, and verifies a checksum if there is one. Errors name the path. Closing a zeroed or
 * closed file does nothing. */
hx_status hx_tensor_file_open(const hx_host *host, const hx_data_formats *formats, const char *path,
                              hx_tensor_file *out_file, hx_error *error);
hx_status hx_tensor_file_open_unchecked(const hx_host *host, const hx_data_formats *formats, const char *path,
                                        hx_tensor_file *out_file, hx_error *error);
void hx_tensor_file_close(hx_tensor_file *file);
/* Takes what has been read so far out of resident memory. */
void hx_tensor_file_page_out(const hx_tensor_file *file);

const hx_stored_tensor *hx_tensor_file_find(const hx_tensor_file *file, const char *name); /* or NULL */
/* Adds the file's names and types to a message. */
void hx_tensor_file_list(const hx_tensor_file *file, hx_error *error);

/* Reads `count` elements, from `first` in row-major order, as `dtype`. Floats may lose precision. Any other change
 * of value, such as a fraction or an overflow on the way to an integer, is an error. */
hx_status hx_stored_read(const hx_stored_tensor *tensor, size_t first, size_t count, hx_dtype dtype, void *out,
                         hx_error *error);

/* Checks that the tensor can be a weight of this type: the same shape, and floats just where that has floats. */
hx_status hx_stored_check_like(const hx_stored_tensor *tensor, const hx_type *type, hx_error *error);

/* The parsers. Each adds to the file's tensors, which point into `data`. */
hx_status hx_safetensors_parse(hx_tensor_file *file, const uint8_t *data, size_t size, hx_error *error);
hx_status hx_npy_parse(hx_tensor_file *file, const char *name, const uint8_t *data, size_t size, hx_error *error);

#endif
