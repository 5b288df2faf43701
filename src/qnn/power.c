#include "qnn/power.h"

#include <time.h>

#include "base/host.h"

enum { RPC_LATENCY_US = 100, LONGEST_POLL_US = 9999, IDLE_MS = 500, NS_IN_MS = 1000000, NS_IN_S = 1000000000 };

static const struct preset {
    uint32_t corner, policy, wake_latency_us;
} presets[] = {
    [HX_POWER_BURST] = {QNN_CORNER_HIGHEST, QNN_CLOCKS_PERFORM, 40},
    [HX_POWER_SUSTAINED] = {QNN_CORNER_TURBO, QNN_CLOCKS_PERFORM, 100},
    [HX_POWER_BALANCED] = {QNN_CORNER_NOMINAL_PLUS, QNN_CLOCKS_FOLLOW_LOAD, 1000},
    [HX_POWER_SAVER] = {QNN_CORNER_SVS, QNN_CLOCKS_SAVE_POWER, 1000},
};

static bool is_fast(hx_power_mode mode) { return presets[mode].policy == QNN_CLOCKS_PERFORM; }

static hx_status vote(const hx_power *power, const qnn_power_option *option, hx_error *error) {
    qnn_result result = power->api->vote(power->voter, (const qnn_power_option *[]){option, NULL});
    return hx_qnn_check(result, "set the NPU's clocks", error);
}

static hx_status vote_for_clocks(const hx_power *power, hx_power_mode mode, hx_error *error) {
    const struct preset *preset = &presets[mode];
    qnn_voltage_vote voltage = {true, preset->corner, preset->corner, preset->corner};
    qnn_power_option clocks = {QNN_POWER_CLOCKS, .clocks = {.voter = power->voter,
                                                            .sets_scaling = true,
                                                            .scales = !is_fast(mode),
                                                            .policy = preset->policy,
                                                            .sets_wake_latency = true,
                                                            .wake_latency_us = preset->wake_latency_us,
                                                            .bus = voltage,
                                                            .core = voltage}};
    return vote(power, &clocks, error);
}

/* In a fast mode the CPU polls for the result rather than sleeping. That setting is the whole process's, so it stays on
 * while any program is raised. HTP V68 lacks it, so a refusal is ignored. */
static void set_raised(hx_power *power, bool is_raised) {
    if (power->is_raised == is_raised) return;
    power->is_raised = is_raised;
    bool polls = hx_qnn_count_pollers(is_raised ? 1 : -1) > 0;
    vote(power, &(qnn_power_option){QNN_POWER_RPC_POLLING, .microseconds = polls ? LONGEST_POLL_US : 0}, NULL);
    if (is_raised) pthread_cond_signal(&power->changed);
}

static void *relax_when_idle(void *user) {
    hx_power *power = user;
    pthread_mutex_lock(power->lock);
    while (!power->is_closing) {
        double left_ms = power->used_ms + IDLE_MS - hx_now_ms();
        if (!power->is_raised) {
            pthread_cond_wait(&power->changed, power->lock);
        } else if (left_ms > 0) {
            struct timespec until;
            clock_gettime(CLOCK_REALTIME, &until);
            long ns = until.tv_nsec + (long)(left_ms * NS_IN_MS);
            until = (struct timespec){until.tv_sec + ns / NS_IN_S, ns % NS_IN_S};
            pthread_cond_timedwait(&power->changed, power->lock, &until);
        } else {
            vote_for_clocks(power, HX_POWER_SAVER, NULL);
            set_raised(power, false);
        }
    }
    pthread_mutex_unlock(power->lock);
    return NULL;
}

static hx_status start_thread(hx_power *power, hx_error *error) {
    if (power->has_thread) return HX_OK;
    pthread_cond_init(&power->changed, NULL);
    power->has_thread = pthread_create(&power->thread, NULL, relax_when_idle, power) == 0;
    if (power->has_thread) return HX_OK;
    pthread_cond_destroy(&power->changed);
    return hx_fail_memory(error);
}

static void withdraw(hx_power *power) {
    set_raised(power, false);
    if (power->api) power->api->voter_free(power->voter);
    power->api = NULL;
}

static hx_status vote_anew(hx_power *power, hx_power_mode mode, hx_error *error) {
    const qnn_power_interface *api = NULL;
    withdraw(power);
    if (mode == HX_POWER_DEFAULT) return HX_OK;
    HX_TRY(hx_qnn_check(power->qnn->api->power_interface(&api), "reach the NPU's power controls", error));
    HX_TRY(hx_qnn_check(api->voter_create(0, 0, &power->voter), "register for power votes", error));
    power->api = api;
    return vote_for_clocks(power, mode, error);
}

hx_status hx_power_set(hx_power *power, hx_power_mode mode, hx_error *error) {
    if (is_fast(mode)) HX_TRY(start_thread(power, error));
    power->mode = HX_POWER_DEFAULT;
    HX_TRY(vote_anew(power, mode, error));
    power->mode = mode;
    if (power->api) vote(power, &(qnn_power_option){QNN_POWER_RPC_LATENCY, .microseconds = RPC_LATENCY_US}, NULL);
    set_raised(power, is_fast(mode));
    hx_power_end_run(power);
    return HX_OK;
}

void hx_power_boost(hx_power *power) { vote_anew(power, HX_POWER_BURST, NULL); }

void hx_power_begin_run(hx_power *power) {
    if (power->is_raised || !is_fast(power->mode)) return;
    vote_for_clocks(power, power->mode, NULL);
    set_raised(power, true);
}

void hx_power_end_run(hx_power *power) {
    if (power->is_raised) power->used_ms = hx_now_ms();
}

void hx_power_close(hx_power *power) {
    if (power->has_thread) {
        pthread_mutex_lock(power->lock);
        power->is_closing = true;
        pthread_cond_signal(&power->changed);
        pthread_mutex_unlock(power->lock);
        pthread_join(power->thread, NULL);
        pthread_cond_destroy(&power->changed);
    }
    withdraw(power);
}
