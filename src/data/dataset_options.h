/* Which inputs a data set must fill, and how its files may be read. */
#ifndef HX_DATA_DATASET_OPTIONS_H
#define HX_DATA_DATASET_OPTIONS_H

#include "formats/formats.h"
#include "hexcast/batch.h"
#include "ir/module.h"

/* The host must outlive the dataset. Nothing else needs to. */
typedef struct hx_dataset_options {
    const hx_host *host;
    const hx_data_formats *formats;
    const hx_tensor_info *const *inputs; /* one flagged HX_TENSOR_UNUSED may be absent, and then reads as zeros */
    size_t input_count;
    const hx_batch *batch;          /* of these inputs; NULL: there is none */
    const hx_image_options *images; /* laid over those of `program`; both may be NULL */
    const hx_module *program;
    bool needs_normalization; /* images are refused unless it is given, since the program cannot carry it */
    bool refuse_nan;          /* for calibration: reading a NaN fails */
    bool drops_last;          /* for training: a file's last call is left out if it is short */
    bool may_drop;            /* the command has that option, so messages suggest it */
} hx_dataset_options;

#endif
