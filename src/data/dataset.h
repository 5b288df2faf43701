/* A DATA path, read as the inputs of a number of calls.
 *
 * DATA is a tensor file or an image, or a folder of either, searched with its subfolders in name order. A tensor of
 * its input's exact shape is one call; otherwise it holds any number of rows along the batch axis, or where there is
 * none, whole calls along the first axis; or it holds calls along an axis added in front. Each file starts a sequence.
 * Opening checks every file's names and shapes, and values are read only on demand, so memory does not grow with the
 * number of calls. Use a dataset from one thread at a time. */
#ifndef HX_DATA_DATASET_H
#define HX_DATA_DATASET_H

#include "base/buffer.h"
#include "data/dataset_options.h"
#include "hexcast/compiler.h"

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
    int64_t total_rows; /* of real data in all calls, if the calls lie along the batch axis; else 0 */
} hx_dataset_layout;

hx_dataset_layout hx_dataset_describe(const hx_dataset *dataset);

/* A file of a folder, and how many rows of the batch it holds, or how many calls if they do not lie along a batch. */
typedef struct hx_data_source {
    const char *path; /* within the folder */
    int64_t rows;
} hx_data_source;

/* In the order of the calls. There are none unless DATA is a folder. */
const hx_data_source *hx_dataset_sources(const hx_dataset *dataset, size_t *out_count);

/* How a sequence holds one input. Each call is `pieces` runs of memory, as for hx_safetensors_append_pieces. */
typedef struct hx_sequence_input {
    hx_shape shape;
    int64_t pieces;
} hx_sequence_input;

typedef struct hx_sequence {
    size_t calls;
    hx_sequence_input *inputs; /* the caller's, one for each input; those that are used are set */
    const hx_data_source *sources;
    size_t source_count;
} hx_sequence;

/* Describes the sequence that starts at this call. */
hx_status hx_dataset_sequence(hx_dataset *dataset, size_t first_call, hx_sequence *out, hx_error *error);

#endif
