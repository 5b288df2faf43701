/* Sharing one job among a pool's threads. A pool serves one caller at a time. */
#ifndef HX_CPU_POOL_H
#define HX_CPU_POOL_H

#include "cpu/cpu.h"

/* `thread` is 0 on the calling thread. */
typedef void hx_cpu_job_fn(const void *context, int thread, int64_t first, int64_t end);

/* Calls `job` on ranges that together cover 0 up to `units`, and waits for all calls. A range has at least `grain`
 * units, unless that would leave a thread without work. */
void hx_cpu_pool_run(hx_cpu_pool *pool, hx_cpu_job_fn *job, const void *context, int64_t units, int64_t grain);

#endif
