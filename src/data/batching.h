/* Matches a file's tensors to a method's inputs, and works out how many calls they hold. */
#ifndef HX_DATA_BATCHING_H
#define HX_DATA_BATCHING_H

#include "data/dataset_options.h"
#include "data/short_tensors.h"
#include "formats/tensor_file.h"

/* How a tensor holds its calls. If a file's tensors differ in this, the one latest in this list describes the file. */
typedef enum hx_packing {
    HX_PACKED_EXACT,   /* one call */
    HX_PACKED_STACKED, /* along an axis added in front */
    HX_PACKED_JOINED,  /* whole calls, along the first axis */
    HX_PACKED_BATCHED  /* any number of rows, along the batch axis */
} hx_packing;

typedef struct hx_batching {
    hx_packing packing;
    int64_t calls;
    int64_t rows;   /* the total number of batch rows in all calls; 0 if the method has no batch */
    int64_t length; /* of the padded inputs before their padding; 0 if there are none */
} hx_batching;

typedef struct hx_matched_tensor {
    const hx_stored_tensor *tensor; /* NULL where an unused input is absent */
    hx_batching batching;
    hx_short_tensor if_short;
} hx_matched_tensor;

/* Finds the tensor for each input, and stores it at that input's index in `out_tensors`. `options->batch` may not be
 * NULL. */
hx_status hx_batching_match(const hx_tensor_file *file, const hx_dataset_options *options,
                            hx_matched_tensor *out_tensors, hx_batching *out_batching, hx_error *error);

/* Appends to an error about too few rows: it says why a short call cannot be padded, and what the user can do. */
void hx_explain_whole_calls(const hx_dataset_options *options, hx_error *error);

/* Pads a buffer to `bytes` by repeating its first `filled_bytes`. Unlike zeros, repeats do not change the range of its
 * values. */
void hx_repeat_to_fill(void *data, size_t filled_bytes, size_t bytes);

/* Adds the inputs' names and types to a message. */
void hx_list_inputs(const hx_tensor_info *const *inputs, size_t input_count, hx_error *error);

#endif
