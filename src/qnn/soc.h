/* The chips that hexcast compiles for. */
#ifndef HX_QNN_SOC_H
#define HX_QNN_SOC_H

#include "ir/module.h"

#define HX_FIRST_HTP_WITH_FP16 69

/* The chip at `index` in the table of known chips, or NULL past its end. */
const hx_soc *hx_soc_at(size_t index);
/* A chip as QNN describes it on a device. Its name is NULL if it is not in the table. */
hx_soc hx_soc_of_device(int id, int htp_version, int vtcm_mb);
/* Looks up `wanted` by name, or else by id, and overrides the entry with its non-zero members. A chip that is not in
 * the table needs both an id and an HTP version. out_soc->name may point to wanted->name. */
hx_status hx_soc_resolve(const hx_soc *wanted, hx_soc *out_soc, hx_error *error);

#endif
