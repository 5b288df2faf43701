/* Sorts the user's plug-ins and op packages by the processor that each is built for, since a command with --device may
 * name a build for the device beside one for this machine. */
#ifndef HX_DEVICE_CUSTOM_OPS_H
#define HX_DEVICE_CUSTOM_OPS_H

#include "device/device.h"
#include "hexcast/plugin.h"

/* Adds the runner's flags for those that suit the device. */
hx_status hx_add_custom_op_words(hx_device *device, const hx_custom_ops *named, hx_words *words, hx_error *error);
/* Leaves out those that are built for another processor than this machine's. */
hx_status hx_keep_local_custom_ops(hx_arena *arena, hx_custom_ops *named, hx_error *error);

#endif
