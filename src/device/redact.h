/* Makes a message fit for a public bug report. */
#ifndef HX_DEVICE_REDACT_H
#define HX_DEVICE_REDACT_H

#include "device/device.h"

/* Returns the first line of `message`, without the device's address and without any path but a library's own name. The
 * later lines go because they quote adb, ssh or the device's log. The result is in the device's arena, or NULL. */
const char *hx_redact(hx_device *device, const char *message);

#endif
