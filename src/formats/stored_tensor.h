/* Tensors as they lie in a mapped file, and reading their values with conversion. tensor_file.h opens such a file. */
#ifndef HX_FORMATS_STORED_TENSOR_H
#define HX_FORMATS_STORED_TENSOR_H

#include "base/hash.h"
#include "ir/type.h"

typedef struct hx_stored_tensor {
    const char *name; /* empty in a .npy */
    hx_type type;
    const char *unreadable; /* if not NULL, describes an unsupported element type, and only `name` is valid */
    bool is_unsigned;       /* with HX_I32 or HX_I64: the unsigned type of that width, which hx_dtype lacks */
    bool big_endian, column_major;
    const uint8_t *data; /* of any alignment */
} hx_stored_tensor;

/* The members of a .safetensors file's "__metadata__" that hexcast writes. One that is NULL is absent. */
typedef struct hx_metadata {
    const char *checksum;    /* the sum of hx_tensor_checksum over all tensors, in hexadecimal */
    const char *classes;     /* in trained weights: a class's name on each line */
    const char *files;       /* in results: the input files and their rows, as JSON */
    const char *staged_from; /* in data that was converted for a device: its original files, as a JSON array */
} hx_metadata;

typedef struct hx_tensor_file {
    hx_arena arena;
    hx_blob *mapping;
    HX_LIST(hx_blob *) unpacked; /* the memory of the members that were inflated from a .npz */
    HX_LIST(hx_stored_tensor) tensors;
    hx_table by_name;
    hx_metadata metadata;
} hx_tensor_file;

/* Reads `count` elements, from `first` in row-major order, as `dtype`. Floats may lose precision. Any other change
 * of value, such as a fraction or an overflow on the way to an integer, is an error. */
hx_status hx_stored_read(const hx_stored_tensor *tensor, size_t first, size_t count, hx_dtype dtype, void *out,
                         hx_error *error);

/* Checks that the tensor can replace a weight of this type. The shapes must be equal, and both must be floats or
 * neither. */
hx_status hx_stored_check_like(const hx_stored_tensor *tensor, const hx_type *type, hx_error *error);

#endif
