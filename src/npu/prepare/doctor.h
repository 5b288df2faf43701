/* Checks whether Qualcomm's QNN libraries can be found and run on this machine, for `hexcast doctor`. */
#ifndef HX_NPU_PREPARE_DOCTOR_H
#define HX_NPU_PREPARE_DOCTOR_H

#include "base/file.h"
#include "hexcast/runtime.h"

/* What the check found. If it stopped early, the strings of the later steps are empty. */
typedef struct hx_qnn_diagnosis {
    char folder[HX_MAX_PATH]; /* where the libraries were found */
    const char *found_by;     /* "--qnn", "QNN_SDK_ROOT" or "the library path" */
    char qairt_version[32];   /* such as "2.51.0" */
    char api_version[32];
    const char *soc;  /* the SoC that the test graph was compiled for */
    hx_engine engine; /* where the test graph ran correctly; HX_ENGINE_CPU if it did not */
} hx_qnn_diagnosis;

/* Loads the libraries, then compiles and runs a tiny graph. Even on failure, `out` holds what was learnt so far.
 * `qnn_dir` and `soc` may be NULL. This function is in the compiler library, not the runtime. */
hx_status hx_qnn_diagnose(const hx_host *host, const char *qnn_dir, const char *soc, hx_qnn_diagnosis *out,
                          hx_error *error);

#endif
