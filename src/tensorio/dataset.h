/* A DATA path, read as the inputs of a number of calls.
 *
 * DATA is a tensor file or an image, or a folder of either, searched with its subfolders in name order. A tensor of
 * its input's exact shape is one call; otherwise it holds several along its first axis, or along one added in front.
 * Each file starts a sequence. Opening checks every file's names and shapes, and values are read only on demand, so
 * memory does not grow with the number of calls. Use a dataset from one thread at a time. */
#ifndef HX_TENSORIO_DATASET_H
#define HX_TENSORIO_DATASET_H

#include "hexcast/compiler.h"
#include "ir/type.h"

/* The kinds of file that can be read. The caller names them so that hexcast-run links no decoder. */
typedef struct hx_data_formats hx_data_formats;
extern const hx_data_formats hx_plain_formats; /* .safetensors and .npy */
extern const hx_data_formats hx_all_formats;   /* also .npz and images; part of the compiler library */

/* The host must outlive the dataset. All else is copied. */
typedef struct hx_dataset_options {
    const hx_host *host;
    const hx_data_formats *formats;
    const hx_tensor_info *const *inputs; /* one flagged HX_TENSOR_UNUSED may be absent, and then reads as zeros */
    size_t input_count;
    const hx_image_options *images; /* may be NULL */
    bool refuse_nan;                /* for calibration: reading a NaN fails */
} hx_dataset_options;

typedef struct hx_dataset hx_dataset;

/* Errors, here and in reading, name the file. */
hx_status hx_dataset_open(const char *path, const hx_dataset_options *options, hx_dataset **out_dataset,
                          hx_error *error);
void hx_dataset_close(hx_dataset *dataset); /* accepts NULL */

/* At least one call, with values converted to the inputs' dtypes. Valid until the dataset is closed. */
hx_samples hx_dataset_samples(hx_dataset *dataset);

/* How the data holds its calls, so that results can be joined likewise. */
typedef struct hx_dataset_layout {
    bool exact;         /* every file is one call, of the inputs' own shapes */
    bool stacked;       /* calls lie along an axis added in front, not along the first */
    int64_t batch;      /* the rows of a full call; 0 if no call is short of rows */
    int64_t total_rows; /* the rows of real data in all calls; 0 likewise */
} hx_dataset_layout;

hx_dataset_layout hx_dataset_describe(const hx_dataset *dataset);

bool hx_dataset_has_file(const hx_dataset *dataset, const char *path); /* `path` may be NULL */

/* The sequence that starts at this call: its length, and the shape in which it holds each input that is used. */
hx_status hx_dataset_sequence(hx_dataset *dataset, size_t first_call, hx_shape *out_shapes, size_t *out_calls,
                              hx_error *error);

#endif
