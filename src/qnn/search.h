/* Finds Qualcomm's libraries, and hexcast's worker program. */
#ifndef HX_QNN_SEARCH_H
#define HX_QNN_SEARCH_H

#include "base/file.h"

#define HX_QNN_LIBRARY "libQnnHtp.so"

/* Where an SDK keeps the libraries for devices, the best first. */
#define HX_QNN_ANDROID_FOLDERS "lib/aarch64-android"
#define HX_QNN_ARM_LINUX_FOLDERS \
    "lib/aarch64-oe-linux-gcc11.2", "lib/aarch64-ubuntu-gcc9.4", "lib/aarch64-oe-linux-gcc9.3"

/* Only Qualcomm's x86-64 library emulates. Anywhere else it drives a real NPU. */
#ifdef __x86_64__
#define HX_QNN_EMULATES true
#else
#define HX_QNN_EMULATES false
#endif
#define HX_QNN_ENGINE (HX_QNN_EMULATES ? HX_ENGINE_EMULATOR : HX_ENGINE_DEVICE)

typedef struct hx_qnn_location {
    char folder[HX_MAX_PATH]; /* absolute; on a device it may be empty, which leaves the search to dlopen */
    const char *found_by;
} hx_qnn_location;

/* Looks in `qnn_dir` if it is not NULL, else in QNN_SDK_ROOT if that is set, else along LD_LIBRARY_PATH and, on a
 * device, beside hexcast's own library or program. It is an error if either of the first two holds no libraries. The
 * command and Python also look for the wheel: see options/wheel.c. */
hx_status hx_qnn_find_libraries(const char *qnn_dir, hx_qnn_location *out, hx_error *error);
hx_status hx_qnn_find_worker(char path[HX_MAX_PATH], hx_error *error);

/* A probe looks for something in one folder. On success it writes the path to `found`, which has HX_MAX_PATH bytes. */
typedef bool hx_probe_fn(const char *folder, char *found);
hx_probe_fn hx_qnn_holds_libraries;

/* Probes each of `places`, which are relative to `folder`. Like the two functions below, it stops at the first hit. */
bool hx_probe_places(const char *folder, const char *const *places, size_t count, hx_probe_fn *probe, char *found);
/* Probes each absolute folder in an environment variable such as PATH. */
bool hx_probe_variable(const char *variable, hx_probe_fn *probe, char *found);
/* Probes the folder of the shared library that holds this code, and then the running program's folder. The library
 * comes first because the program may be Python, and lie beside another installation of hexcast. */
bool hx_probe_own_folders(hx_probe_fn *probe, char *found);

#endif
