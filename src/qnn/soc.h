/* The chips that hexcast compiles for. */
#ifndef HX_QNN_SOC_H
#define HX_QNN_SOC_H

#include "base/error.h"

typedef struct hx_soc {
    const char *name; /* "SM8650" */
    int id;           /* QNN's number for it */
    int htp_version;  /* 75 for V75 */
    int vtcm_mb;      /* 0: as much as QNN knows the chip to have */
} hx_soc;

/* NULL past the end. */
const hx_soc *hx_soc_at(size_t index);
/* The table's entry for `wanted->name`, or else for `wanted->id`, overridden by the members that are not zero. A chip
 * that is not in the table needs its id and HTP version. The result's name may be the caller's. */
hx_status hx_soc_resolve(const hx_soc *wanted, hx_soc *out_soc, hx_error *error);

#endif
