/* A data set: the DATA path of a flag such as --input, read as the inputs for a number of calls of one method.
 *
 * DATA is a tensor file, an image, or a folder of either, read with its subfolders in name order. A tensor with exactly
 * its input's shape is one call. A larger tensor holds several calls: as extra rows along the batch axis, as whole
 * calls along the first axis if there is no batch axis, or stacked along a new first axis. Each file starts a new
 * sequence, which resets the model's state.
 *
 * Opening checks every file's names and shapes. Values are read on demand, so memory does not grow with the number of
 * calls. Use a data set from one thread at a time. */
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

/* Gives the calls, of which there is at least one, with values converted to the inputs' dtypes. Valid until the data
 * set is closed. */
hx_samples hx_dataset_samples(hx_dataset *dataset);

/* How the data holds its calls, so that results can be joined likewise. */
typedef struct hx_dataset_layout {
    bool exact;         /* every file is one call, of the inputs' own shapes */
    bool stacked;       /* the data has one more leading axis than the inputs, which counts the runs */
    int64_t total_rows; /* rows in all calls, without padding; 0 unless calls lie along the batch axis */
    int64_t longest;    /* the greatest length of the padded inputs in any file; 0 if there are none */
} hx_dataset_layout;

hx_dataset_layout hx_dataset_describe(const hx_dataset *dataset);

/* One file of a folder. `rows` counts its batch rows, or its calls if those do not lie along a batch axis. */
typedef struct hx_data_source {
    const char *path; /* within the folder */
    int64_t rows;
} hx_data_source;

/* Lists a folder's files in the order of the calls. The list is empty unless DATA is a folder. */
const hx_data_source *hx_dataset_sources(const hx_dataset *dataset, size_t *out_count);

/* The tensor that holds one input for a whole sequence. Each call is `pieces` contiguous parts of it, as in
 * hx_safetensors_append_pieces. */
typedef struct hx_sequence_input {
    hx_shape shape;
    int64_t pieces;
} hx_sequence_input;

typedef struct hx_sequence {
    size_t calls;
    hx_sequence_input *inputs; /* the caller allocates one for each input; those of unused inputs are left unset */
    const hx_data_source *sources;
    size_t source_count;
} hx_sequence;

/* Describes the sequence that starts at this call. */
hx_status hx_dataset_sequence(hx_dataset *dataset, size_t first_call, hx_sequence *out, hx_error *error);

#endif
