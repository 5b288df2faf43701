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

typedef struct hx_qnn_location {
    char folder[HX_MAX_PATH]; /* absolute; on a device it may be empty, which leaves the search to dlopen */
    const char *found_by;
} hx_qnn_location;

/* Takes `qnn_dir` if it is not NULL, else QNN_SDK_ROOT if that is set, else searches for the wheel and along
 * LD_LIBRARY_PATH. A folder that was named and has no libraries is an error. */
hx_status hx_qnn_find_libraries(const char *qnn_dir, hx_qnn_location *out, hx_error *error);
hx_status hx_qnn_find_worker(char path[HX_MAX_PATH], hx_error *error);

#endif
