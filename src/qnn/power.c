#include "qnn/power.h"

enum { RPC_LATENCY_US = 100, LONGEST_POLL_US = 9999 };

static const struct preset {
    uint32_t corner, policy, wake_latency_us;
    bool polls; /* the CPU spins for the result rather than sleeping */
} presets[] = {
    [HX_POWER_BURST] = {QNN_CORNER_HIGHEST, QNN_CLOCKS_PERFORM, 40, true},
    [HX_POWER_SUSTAINED] = {QNN_CORNER_TURBO, QNN_CLOCKS_PERFORM, 100, true},
    [HX_POWER_BALANCED] = {QNN_CORNER_NOMINAL_PLUS, QNN_CLOCKS_FOLLOW_LOAD, 1000, false},
    [HX_POWER_SAVER] = {QNN_CORNER_SVS, QNN_CLOCKS_SAVE_POWER, 1000, false},
};

static qnn_result cast_vote(const hx_power_vote *vote, const struct preset *preset) {
    qnn_voltage_vote voltage = {true, preset->corner, preset->corner, preset->corner};
    qnn_power_option clocks = {QNN_POWER_CLOCKS, .clocks = {.voter = vote->voter,
                                                            .sets_scaling = true,
                                                            .scales = preset->policy != QNN_CLOCKS_PERFORM,
                                                            .policy = preset->policy,
                                                            .sets_wake_latency = true,
                                                            .wake_latency_us = preset->wake_latency_us,
                                                            .bus = voltage,
                                                            .core = voltage}};
    qnn_power_option latency = {QNN_POWER_RPC_LATENCY, .microseconds = RPC_LATENCY_US};
    qnn_power_option polling = {QNN_POWER_RPC_POLLING, .microseconds = LONGEST_POLL_US};
    return vote->api->vote(vote->voter,
                           (const qnn_power_option *[]){&clocks, &latency, preset->polls ? &polling : NULL, NULL});
}

hx_status hx_power_vote_for(hx_power_vote *vote, const hx_qnn *qnn, hx_power_mode mode, hx_error *error) {
    if (vote->api) vote->api->voter_free(vote->voter);
    *vote = (hx_power_vote){HX_POWER_DEFAULT};
    if (mode == HX_POWER_DEFAULT) return HX_OK;

    const qnn_power_interface *api = NULL;
    HX_TRY(hx_qnn_check(qnn->api->power_interface(&api), "reach the NPU's power controls", error));
    HX_TRY(hx_qnn_check(api->voter_create(0, 0, &vote->voter), "register for power votes", error));
    vote->api = api;
    HX_TRY(hx_qnn_check(cast_vote(vote, &presets[mode]), "set the NPU's clocks", error));
    vote->mode = mode;
    return HX_OK;
}
