/* The chips that hexcast compiles for. */
#ifndef HX_QNN_SOC_H
#define HX_QNN_SOC_H

#include "base/error.h"

typedef struct hx_soc {
    const char *name; /* "SM8650" */
    int id;           /* QNN's number for it */
    int htp_version;  /* 75 for V75 */
    int vtcm_mb;      /* 0 leaves the size to QNN */
} hx_soc;

/* The chip at `index` in the table of known chips, or NULL past its end. */
const hx_soc *hx_soc_at(size_t index);
/* Looks up `wanted` by name, or else by id, and overrides the entry with its non-zero members. A chip that is not in
 * the table needs both an id and an HTP version. out_soc->name may point to wanted->name. */
hx_status hx_soc_resolve(const hx_soc *wanted, hx_soc *out_soc, hx_error *error);

#endif
