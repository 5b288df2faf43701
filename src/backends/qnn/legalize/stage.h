/* The legalizer, as a stage of a compile. */
#ifndef HX_BACKENDS_QNN_LEGALIZE_STAGE_H
#define HX_BACKENDS_QNN_LEGALIZE_STAGE_H

#include "compilation/compilation.h"

/* For an SoC: rewrites the simplified graphs into forms that HTP takes. */
hx_status hx_stage_legalize(hx_compilation *c, hx_error *error);

#endif
