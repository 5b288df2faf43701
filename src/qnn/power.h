/* Requests NPU clock speeds, which QNN calls voting. Each power mode is a preset of voltage corners and latencies.
 *
 * The fast modes hold the clocks up even while nothing runs. So a thread relaxes such a vote once the program has been
 * idle for a while, and the next run raises it again. */
#ifndef HX_QNN_POWER_H
#define HX_QNN_POWER_H

#include <pthread.h>

#include "hexcast/runtime.h"
#include "qnn/connection.h"

/* Set the first two members, and zero the rest. Hold `lock` for each run, and for each call but hx_power_close. */
typedef struct hx_power {
    const hx_qnn *qnn;
    pthread_mutex_t *lock;

    hx_power_mode mode;
    const qnn_power_interface *api; /* NULL unless QNN has created a voter, the id under which we vote */
    uint32_t voter;
    bool is_raised; /* a fast mode's vote is in force */
    double used_ms; /* when the last run ended */

    bool has_thread, is_closing;
    pthread_t thread;
    pthread_cond_t changed;
} hx_power;

/* Replaces the current vote; HX_POWER_DEFAULT withdraws it. Gets a new voter id, as a DSP restart loses the old one. */
hx_status hx_power_set(hx_power *power, hx_power_mode mode, hx_error *error);
/* Asks for the highest clocks until the next hx_power_set, to load contexts sooner. A refusal is ignored. */
void hx_power_boost(hx_power *power);
void hx_power_begin_run(hx_power *power);
void hx_power_end_run(hx_power *power);
void hx_power_close(hx_power *power);

#endif
