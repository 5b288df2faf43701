/* QNN's error codes in words, and its release numbers. */
#ifndef HX_QNN_CODES_H
#define HX_QNN_CODES_H

#include "ir/module.h"

/* The oldest release whose interface matches abi.h. */
#define HX_OLDEST_QAIRT "2.36.0"

const char *hx_qnn_code_text(unsigned code);

/* Compares releases such as "2.47.0", like strcmp. Only the first two numbers count, as they decide compatibility. */
int hx_qairt_compare(const char *a, const char *b);
/* Fails if the libraries `here` are older than the release that compiled a program. The message names the fix. */
hx_status hx_check_qairt(const char *compiled_with, const char *here, hx_error *error);

/* Qualcomm's Python wheel, which holds one release's libraries. */
#define HX_QNN_WHEEL "onnxruntime-qnn"
/* Returns N if version 2.N.0 of the wheel holds this release, both for x86-64 and for Arm, or 0 if none is known to. */
int hx_qairt_wheel(const char *release);

#endif
