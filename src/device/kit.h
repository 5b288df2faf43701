/* Chooses what a device needs beside the program: a runner, and one release's QNN libraries. */
#ifndef HX_DEVICE_KIT_H
#define HX_DEVICE_KIT_H

#include "device/bundle.h"

#define HX_RUNNER_NAME "hexcast-run"

hx_status hx_kit_runner(hx_device *device, hx_bundle *runner, hx_error *error);

/* Checks that the module's NPU contexts suit the device's chip, and then adds the QNN libraries that they need. The
 * bundle stays empty if the module has no contexts, or if the device's own libraries are to be used. */
hx_status hx_kit_libraries(hx_device *device, const hx_module *module, hx_bundle *libraries, hx_error *error);

#endif
