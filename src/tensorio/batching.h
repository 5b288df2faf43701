/* Matches a file's tensors to a method's inputs, and works out how many calls they hold. */
#ifndef HX_TENSORIO_BATCHING_H
#define HX_TENSORIO_BATCHING_H

#include "tensorio/tensor_file.h"

typedef enum hx_packing {
    HX_PACKED_EXACT,  /* one call */
    HX_PACKED_JOINED, /* along the first axis */
    HX_PACKED_STACKED /* along an axis added in front */
} hx_packing;

typedef struct hx_batching {
    hx_packing packing;
    int64_t calls;
    int64_t batch, last_rows; /* the rows of a full call and of the last; both 0 unless the last is short */
} hx_batching;

/* Sets one of `out_tensors` for each input: NULL where an unused input is absent. */
hx_status hx_batching_match(const hx_tensor_file *file, const hx_tensor_info *const *inputs, size_t input_count,
                            const hx_stored_tensor **out_tensors, hx_batching *out_batching, hx_error *error);

hx_type hx_info_type(const hx_tensor_info *info);
/* Adds the inputs' names and types to a message. */
void hx_list_inputs(const hx_tensor_info *const *inputs, size_t input_count, hx_error *error);

#endif
