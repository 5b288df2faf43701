/* Which inputs a data set must fill, and how its files may be read. */
#ifndef HX_DATA_DATASET_OPTIONS_H
#define HX_DATA_DATASET_OPTIONS_H

#include "data/class_names.h"
#include "formats/formats.h"
#include "hexcast/batch.h"
#include "hexcast/padding.h"
#include "ir/module.h"

/* `host` must outlive the data set. The other members are needed only while it is opened. */
typedef struct hx_dataset_options {
    const hx_host *host;
    const hx_data_formats *formats;
    const hx_tensor_info *const *inputs; /* one flagged HX_TENSOR_UNUSED may be absent, and then reads as zeros */
    size_t input_count;
    const hx_batch *batch;          /* the batch axes of these inputs; NULL if there is no batch */
    const hx_image_options *images; /* these override the image options stored in `program`; both may be NULL */
    const hx_module *program;
    bool needs_normalization;  /* refuse images without --mean or --std, since a .pte does not store them */
    bool refuse_nan;           /* for calibration: reading a NaN fails */
    bool drops_last;           /* for training: a file's last call is left out if it is short */
    bool may_drop;             /* the command has --drop-last, so error messages suggest it */
    const hx_padding *padding; /* NULL, or how shorter tensors are padded; it must outlive the data set */

    /* If set, images fill an integer input too, with the labels of their class folders. An empty list gets the folders'
     * names. */
    hx_class_list *classes;
    bool keeps_images; /* decode every image once, when opening, into a temporary file */
    int threads;       /* for that decoding; 0: one for each core */
} hx_dataset_options;

#endif
