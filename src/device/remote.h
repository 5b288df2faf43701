/* Lets the debugger run methods on a device. Each method is saved as a program, and run there by `hexcast-run run`. */
#ifndef HX_DEVICE_REMOTE_H
#define HX_DEVICE_REMOTE_H

#include "device/device.h"
#include "verify/execution.h"

typedef struct hx_device_remote {
    hx_remote remote;
    hx_device *device;
    hx_words flags; /* the arguments that every run gets, such as --threads */
} hx_device_remote;

/* Do not copy or move `*remote` afterwards. It stays valid until the device is closed. */
hx_status hx_device_remote_init(hx_device_remote *remote, hx_device *device, const hx_custom_ops *custom_ops,
                                int threads, hx_error *error);

#endif
