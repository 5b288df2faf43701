/* How to reach a device, and which runner and QNN libraries to push to it. */
#ifndef HX_OPTIONS_DEVICE_H
#define HX_OPTIONS_DEVICE_H

#include <stdbool.h>

typedef struct hx_device_options {
    const char *address, *adb_server; /* in the syntax of --device and --adb-server */
    const char *folder;               /* hexcast's working folder on the device; NULL: the default */
    const char *runner;               /* a hexcast-run built for the device; NULL: the one that comes with hexcast */
    const char *libraries;            /* the device's QNN libraries, as --device-qnn names them; NULL: see kit.h */
    const char *sdk_dir;              /* --qnn as it was given, which may hold the device's libraries too */
    const char *qnn_dir; /* this machine's QNN libraries, which compile the self-test and go to an x86-64 device */
    bool copies_buffers; /* share no memory with the NPU */
    bool dsp_log;        /* turn on the DSP's log, and show it after a failure */
} hx_device_options;

#endif
