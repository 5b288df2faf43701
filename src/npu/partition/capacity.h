/* Refuses a program that is too large for the DSP's address space. */
#ifndef HX_NPU_PARTITION_CAPACITY_H
#define HX_NPU_PARTITION_CAPACITY_H

#include "npu/partition/partitioner.h"

/* Fails if the module's weights alone are more than the DSP can map, where each weight that is still a float will take
 * at least `weight_bits`. It is quick, and is meant to run before calibration. */
hx_status hx_check_weights_fit(const hx_partitioner *partitioner, int weight_bits, hx_error *error);
/* Fails if the finished program's contexts and state are more than the DSP can map. */
hx_status hx_check_program_fits(const hx_module *module, hx_error *error);

#endif
