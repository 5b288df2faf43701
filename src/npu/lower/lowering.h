/* The entry point of lowering, which turns an IR graph into a netlist of QNN ops. */
#ifndef HX_NPU_LOWER_LOWERING_H
#define HX_NPU_LOWER_LOWERING_H

#include "ir/builder.h"
#include "npu/lower/netlist.h"

#define HX_FIRST_HTP_WITH_WIDE_PRODUCTS 73 /* of two 16-bit operands */

typedef struct hx_htp_traits {
    int version; /* the HTP architecture's number, such as 75 for V75 */
    bool has_fp16;
    struct hx_choices *choices; /* see npu/choices/choices.h; if NULL, the rules make every choice */
} hx_htp_traits;

/* Lowers a partition's body into an empty netlist, which then points to the body's constants and encodings. Returns
 * HX_UNSUPPORTED, with the reason, if QNN cannot express some node. The body must have no variables and must read each
 * of its inputs. Its outputs must be distinct, and computed by its nodes. */
hx_status hx_qnn_lower(const hx_graph *body, const hx_htp_traits *htp, hx_netlist *net);

#endif
