/* A device as the debugger's other machine: each method that it is given becomes a program, and a `run` there. */
#ifndef HX_DEVICE_REMOTE_H
#define HX_DEVICE_REMOTE_H

#include "verify/execution.h"
#include "device/device.h"

typedef struct hx_device_remote {
    hx_remote remote;
    hx_device *device;
    hx_words flags; /* for every run */

    const hx_samples *staged; /* the samples that are in `inputs` */
    const char *inputs;
    int staged_count;
} hx_device_remote;

/* It may not move, and lasts as long as the device. */
hx_status hx_device_remote_init(hx_device_remote *remote, hx_device *device, const hx_custom_ops *custom_ops,
                                int threads, hx_error *error);

#endif
