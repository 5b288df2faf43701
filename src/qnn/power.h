/* Requests NPU clock speeds, which QNN calls voting. Each power mode is a preset of voltage corners and latencies. */
#ifndef HX_QNN_POWER_H
#define HX_QNN_POWER_H

#include "hexcast/runtime.h"
#include "qnn/connection.h"

/* A zeroed struct means that no vote is in force. */
typedef struct hx_power_vote {
    hx_power_mode mode;
    const qnn_power_interface *api; /* NULL until QNN has created a voter, the id under which we vote */
    uint32_t voter;
} hx_power_vote;

/* Replaces the current vote; HX_POWER_DEFAULT withdraws it. Gets a new voter id, as a DSP restart loses the old one. */
hx_status hx_power_vote_for(hx_power_vote *vote, const hx_qnn *qnn, hx_power_mode mode, hx_error *error);

#endif
