/* Finds the QNN libraries for an Arm device. They come from the first of these that has them:
 *     1. --device-qnn, which is an error if it has none
 *     2. --qnn, and then QNN_SDK_ROOT
 *     3. for a Linux board, Qualcomm's wheel of the release that compiled the program (archives.h)
 *     4. the device itself, which comes before 3 unless the wheel is known to accept the chip */
#ifndef HX_DEVICE_LIBRARIES_H
#define HX_DEVICE_LIBRARIES_H

#include "device/device.h"

/* Gives the processor that a shared library is built for, as `uname -m` would print it, or "" if it is unrecognized. */
hx_status hx_library_machine(const char *file, const char **out_machine, hx_error *error);

/* Whether --device-qnn asks for the libraries that are on the device. */
bool hx_uses_own_qnn(const hx_device_options *options);

/* Whether `path` holds QNN libraries for an Arm device, and none that this machine can load. */
bool hx_has_only_device_qnn(const char *path);

/* Sets device->qnn, unless it is already for this release and HTP version. */
hx_status hx_find_device_qnn(hx_device *device, const char *release, int htp_version, hx_error *error);

#endif
