/* How to reach a device and what to take to it. */
#ifndef HX_DEVICE_OPTIONS_H
#define HX_DEVICE_OPTIONS_H

#include <stdbool.h>

typedef struct hx_device_options {
    const char *address, *adb_server; /* as for hx_shell_open */
    const char *folder;               /* on the device; NULL: the usual one */
    const char *runner;               /* a hexcast-run built for the device; NULL: the one in the build folder */
    const char *qnn_dir;              /* a QAIRT SDK root; NULL: QNN_SDK_ROOT, else the device's own libraries */
    bool dsp_log;                     /* turn on the DSP's log, and show it after a failure */
} hx_device_options;

#endif
