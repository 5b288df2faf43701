/* The trials of `doctor --device`: a test graph, each feature that only a device has, and the latency of a few models.
 * Each trial runs in a process of its own on the device, so one that fails or crashes does not stop the others. */
#ifndef HX_DEVICE_CHECKUP_H
#define HX_DEVICE_CHECKUP_H

#include "device/device.h"
#include "formats/json_tree.h"

typedef enum hx_trial_result { HX_TRIAL_PASSED, HX_TRIAL_FAILED, HX_TRIAL_SKIPPED } hx_trial_result;

typedef struct hx_trial {
    const char *name;
    hx_trial_result result;
    const char *reason;               /* why it failed or was skipped, in words fit to publish; else "" */
    double measured_ms, estimated_ms; /* 0 if there is none */
} hx_trial;

/* Start with `{device}`. Everything is allocated in the device's arena. */
typedef struct hx_checkup {
    hx_device *device;
    HX_LIST(hx_trial) trials;
    bool runs_test_graph;
    const hx_json *npu;     /* what QNN says of the chip, as `bench --json` prints it; NULL if unknown */
    hx_error first_failure; /* in full; its code is HX_OK if no trial has failed */
} hx_checkup;

/* Adds a trial that ended with `status` and `cause`. Fails only if the checkup must stop, as after Ctrl-C. */
hx_status hx_checkup_record(hx_checkup *checkup, hx_trial trial, hx_status status, const hx_error *cause,
                            hx_error *error);
/* Runs the trials, compiled for `soc` by the QAIRT `release`. A trial's failure is recorded, and is not this call's. */
hx_status hx_checkup_run(hx_checkup *checkup, const char *soc, const char *release, hx_error *error);

#endif
