/* What this folder offers: a graph as QNN's ops. */
#ifndef HX_NPU_LOWER_LOWERING_H
#define HX_NPU_LOWER_LOWERING_H

#include "ir/builder.h"
#include "npu/lower/netlist.h"

typedef struct hx_htp_traits {
    int version; /* 75 for V75 */
    bool has_fp16;
} hx_htp_traits;

/* Fills an empty netlist, which then refers to the body's constants and encodings, and returns its status:
 * HX_UNSUPPORTED, with the reason, for a node that has no QNN form. The body has no variables, reads each of its
 * inputs, and has outputs that are computed and distinct. */
hx_status hx_qnn_lower(const hx_graph *body, const hx_htp_traits *htp, hx_netlist *net);

#endif
