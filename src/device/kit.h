/* Chooses what a device needs beside the program: a runner, and one release's QNN libraries. */
#ifndef HX_DEVICE_KIT_H
#define HX_DEVICE_KIT_H

#include "device/bundle.h"

#define HX_RUNNER_NAME "hexcast-run"

/* The processor that a shared library is built for, as `uname -m` would print it; "" if it is none that is known. */
hx_status hx_library_machine(const char *file, const char **out_machine, hx_error *error);

hx_status hx_kit_runner(hx_device *device, hx_bundle *runner, hx_error *error);

/* First checks that the module's NPU contexts suit the chip. The bundle stays empty if there are none, or if the
 * device's own libraries will do. */
hx_status hx_kit_libraries(hx_device *device, const hx_module *module, hx_bundle *libraries, hx_error *error);

#endif
