/* Gives each method its samples: from the user's data, or else the one saved in the .pt2. */
#ifndef HX_COMPILER_SAMPLES_H
#define HX_COMPILER_SAMPLES_H

#include "compiler/models.h"

typedef struct hx_data_options {
    hx_strings calibration_paths, input_paths; /* each "[METHOD=]DATA" */
    const hx_image_options *images;            /* as the user gave them; may be NULL */
    hx_strings frame_inputs;
    hx_strings training_paths; /* for --qat; if there are none, the calibration data must have the targets */
    hx_loss loss;              /* for --qat: the loss that the training data has targets for, or 0 */
    int threads;
} hx_data_options;

hx_status hx_open_samples(hx_models *models, const hx_data_options *data, hx_error *error);
/* The `read` function of one sample: that of the hx_imported which is `user`. */
hx_status hx_read_saved_sample(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error);

#endif
