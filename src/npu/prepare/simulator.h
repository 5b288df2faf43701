/* Qualcomm's cycle simulator, which estimates how long a graph takes on the NPU. It answers only for a few chips, so a
 * graph for any other chip is prepared a second time, for a stand-in. That needs a worker process of its own. */
#ifndef HX_NPU_PREPARE_SIMULATOR_H
#define HX_NPU_PREPARE_SIMULATOR_H

#include "npu/prepare/cache.h"
#include "npu/prepare/request.h"
#include "qnn/soc.h"

/* The chip that is simulated in place of `target`, which may be the target itself. */
const hx_soc *hx_stand_in(const hx_soc *target);
/* The time on `target`, in milliseconds, of `partitions` calls to the NPU that take `cycles` in all on its stand-in. */
double hx_estimate_ms(const hx_soc *target, uint64_t cycles, size_t partitions);

/* Set the first group of members, and zero the others. When done, call hx_worker_stop on its worker. */
typedef struct hx_simulator {
    const hx_host *host;
    const char *folder; /* of QNN's libraries */
    const hx_soc *chip;
    hx_op_packages op_packages;
    const hx_cache *cache;
    uint64_t identity; /* seeds the cache keys */
    double timeout_s;

    hx_worker worker;
    bool is_running; /* a request awaits its answer */
    uint64_t key, cycles;
    hx_ddr_traffic traffic; /* of the latest graph, on the simulated chip */
} hx_simulator;

/* Starts to simulate a request to prepare graphs, and returns while the worker does so. */
void hx_simulator_start(hx_simulator *simulator, const hx_request_body *request);
/* Waits for the answer. If the simulator fails or gives no estimate, *out_cycles is 0, and that is no error. */
hx_status hx_simulator_finish(hx_simulator *simulator, uint64_t *out_cycles, hx_error *error);

#endif
