/* A trial model, compiled for the device's chip, which can be checked and timed there. */
#ifndef HX_DEVICE_TRIAL_PROGRAM_H
#define HX_DEVICE_TRIAL_PROGRAM_H

#include "device/device.h"
#include "device/trial_models.h"
#include "formats/json_tree.h"

typedef struct hx_trial_program {
    hx_device *device;
    hx_module module;
    const char *path;
    const char *obstacle; /* why this chip cannot run the model, which was then not compiled; or NULL */
    double estimated_ms;  /* of the first method; 0 if the simulator gave none */
} hx_trial_program;

/* Do not move `*program` afterwards. Free it even after a failure. */
hx_status hx_trial_program_compile(hx_trial_program *program, hx_device *device, const hx_trial_model *model,
                                   const char *soc, hx_error *error);
void hx_trial_program_free(hx_trial_program *program);

/* Gives what the program's libraries say of the chip, without opening the NPU. */
hx_status hx_trial_program_read_chip(hx_trial_program *program, const hx_json **out_chip, hx_error *error);
/* Runs each method on the device, and fails unless it agrees with the reference interpreter. */
hx_status hx_trial_program_check(hx_trial_program *program, hx_error *error);
/* Runs `bench --json` on the first method, and gives what it printed. `power` is a value for --power, or NULL. */
hx_status hx_trial_program_bench(hx_trial_program *program, const char *power, const hx_json **out_result,
                                 hx_error *error);

#endif
