#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/vector/vector.h"

const hx_float_kernels HX_FOR_ISA(hx_float_kernels) = {
    .lanes = HX_LANES,
};
