/* Measures what a graph would cost on the NPU, for the searches that compare graphs: --tune and --precision auto. */
#ifndef HX_NPU_CYCLES_METER_H
#define HX_NPU_CYCLES_METER_H

#include "npu/partition/partitioner.h"

/* Places a copy of a method's graph as the partitioner would, and simulates its partitions without making contexts.
 * Work that is left on the CPU is charged for too, so that it never looks like a saving. *out_cycles is 0 if the
 * simulator gives no estimate. */
hx_status hx_measure_cycles(const hx_partitioner *partitioner, const char *method, const hx_graph *graph,
                            double *out_cycles, hx_error *error);

#endif
