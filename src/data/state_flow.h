/* Finds the order in which state flows between a program's methods, and gives their samples preludes to match. */
#ifndef HX_DATA_STATE_FLOW_H
#define HX_DATA_STATE_FLOW_H

#include "data/sample_set.h"
#include "ir/module.h"

/* A method's samples for calibration and for the accuracy check. A set that is absent has a count of 0. */
typedef struct hx_method_samples {
    hx_sample_set calibration;
    hx_sample_set check; /* the user's inputs, else some calibration data, else the sample saved with the model */
    bool check_is_given;
    /* For --qat, unless it trains on `calibration` itself. With a loss, a call fills one more buffer, with the target.
     */
    hx_sample_set training;
    bool training_is_calibration; /* it has the same calls as `calibration` */
} hx_method_samples;

/* The samples on which ranges are measured. */
static inline const hx_sample_set *hx_measured_samples(const hx_method_samples *samples) {
    return samples->calibration.count ? &samples->calibration : &samples->check;
}

static inline bool hx_has_only_saved_sample(const hx_method_samples *samples) {
    return !samples->check_is_given && !samples->calibration.count;
}

/* Adds preludes, which the module owns, to `samples`, which is indexed by method. Call it before partitioning. */
hx_status hx_link_methods(hx_module *module, hx_method_samples *samples, int threads, hx_error *error);

#endif
