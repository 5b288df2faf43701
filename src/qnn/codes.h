/* QNN's error codes in words, and its release numbers. */
#ifndef HX_QNN_CODES_H
#define HX_QNN_CODES_H

#include "ir/module.h"

/* The oldest release whose interface matches abi.h. */
#define HX_OLDEST_QAIRT "2.36.0"

const char *hx_qnn_code_text(unsigned code);

/* Orders releases such as "2.47.0" by their first two numbers, which are what decides compatibility. */
int hx_qairt_compare(const char *a, const char *b);

/* What is about to load a context. A zero means that it is not known. */
typedef struct hx_npu_platform {
    const char *qairt_version;
    int htp_version, vtcm_mb;
    bool is_emulator;
} hx_npu_platform;

/* HX_VERSION_SKEW, naming both sides and the fix, if the context cannot run there. */
hx_status hx_npu_check_stamps(const hx_npu_context *context, const hx_npu_platform *platform, hx_error *error);

#endif
