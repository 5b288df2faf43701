/* Finds out whether QNN works here. */
#ifndef HX_NPU_PREPARE_DOCTOR_H
#define HX_NPU_PREPARE_DOCTOR_H

#include "base/file.h"
#include "hexcast/runtime.h"

/* Texts are empty for the steps that were not reached. */
typedef struct hx_qnn_diagnosis {
    char folder[HX_MAX_PATH]; /* of the libraries */
    const char *found_by;     /* "--qnn", "QNN_SDK_ROOT", "the onnxruntime-qnn wheel" or "the library path" */
    char qairt_version[32];   /* "2.51.0" */
    char api_version[32];
    const char *soc;  /* what the test graph was compiled for */
    hx_engine engine; /* where it ran, giving the right result; HX_ENGINE_CPU if it did not */
} hx_qnn_diagnosis;

/* Loads the libraries, then compiles and runs a tiny graph. Fills in as much as it learnt, after a failure too.
 * `qnn_dir` and `soc` may be NULL. Part of the compiler. */
hx_status hx_qnn_diagnose(const hx_host *host, const char *qnn_dir, const char *soc, hx_qnn_diagnosis *out,
                          hx_error *error);

#endif
