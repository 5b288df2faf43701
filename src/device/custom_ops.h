/* Sorts the user's plug-ins and op packages by the processor that each is built for, since a command with --device may
 * name a build for the device beside one for this machine. */
#ifndef HX_DEVICE_CUSTOM_OPS_H
#define HX_DEVICE_CUSTOM_OPS_H

#include "device/device.h"
#include "hexcast/plugin.h"

/* Adds --plugin and --op-package arguments for the libraries that are built for the device's processor. */
hx_status hx_add_custom_op_words(hx_device *device, const hx_custom_ops *named, hx_words *words, hx_error *error);
/* Removes from `named` the libraries that are not built for this machine's processor. */
hx_status hx_keep_local_custom_ops(hx_arena *arena, hx_custom_ops *named, hx_error *error);

#endif
