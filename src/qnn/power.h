/* Votes for the NPU's clocks. QNN has no modes of its own, only voltage corners and latencies to ask for. */
#ifndef HX_QNN_POWER_H
#define HX_QNN_POWER_H

#include "hexcast/runtime.h"
#include "qnn/connection.h"

/* Zero is no vote. */
typedef struct hx_power_vote {
    hx_power_mode mode;
    const qnn_power_interface *api; /* NULL while there is no voter */
    uint32_t voter;
} hx_power_vote;

/* Replaces the vote, with a new voter, since a DSP restart loses the old one. HX_POWER_DEFAULT only withdraws it. */
hx_status hx_power_vote_for(hx_power_vote *vote, const hx_qnn *qnn, hx_power_mode mode, hx_error *error);

#endif
