/* The quantizers of all of a module's methods, calibrated together. */
#ifndef HX_QUANTIZE_CALIBRATION_H
#define HX_QUANTIZE_CALIBRATION_H

#include "base/warnings.h"
#include "data/state_flow.h"
#include "quantize/quantizer.h"

typedef struct hx_calibration {
    hx_module *module;
    hx_method_samples *samples;
    hx_warnings *warnings; /* may be NULL */
    hx_quantize_options options;

    hx_weight_store store;
    hx_quantizer *methods;
    bool *pin_used;
} hx_calibration;

/* Fails unless every method has calibration data, and moves the calls that --holdout asks for to the check. */
hx_status hx_divide_samples(const hx_module *module, hx_method_samples *samples, size_t holdout, hx_error *error);
/* Gives the module's own graphs their new forms, and sets options.is_reformed, so that calibrations can share them. */
hx_status hx_reform_in_place(hx_calibration *s, hx_error *error);
/* Calibrates every method, and rounds the weights. The first four members must be set, and the rest zero. Free it even
 * if this fails. */
hx_status hx_calibrate(hx_calibration *s, hx_error *error);
void hx_calibration_free(hx_calibration *s);

#endif
