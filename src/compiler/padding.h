/* --pad: shows that padding leaves a method's results unchanged, and records how to pad and cut its tensors.
 *
 * The model is imported again at a few shorter lengths. At each, its results must equal those of the compiled length on
 * the same data with padding. The shapes of the two tell which axes of each output have the sequence's length. */
#ifndef HX_COMPILER_PADDING_H
#define HX_COMPILER_PADDING_H

#include "compiler/models.h"

typedef struct hx_padding_options {
    hx_strings pads; /* each "INPUT[:AXIS]=VALUE" */
    const hx_recipe *recipe;
    const hx_custom_ops *custom_ops;
    int threads;
} hx_padding_options;

/* Call it after the import, and before any data is opened. */
hx_status hx_prove_padding(hx_models *models, const hx_padding_options *options, hx_error *error);
/* Adds a padded sample to those that each padded method is checked on. */
hx_status hx_add_padded_samples(hx_models *models, hx_error *error);

#endif
