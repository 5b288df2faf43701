#include "cpu/kernels/f32/indexing_entries.h"

#define AS_INDEX_MEMBER(name) .name = HX_ENTRY(name),

const hx_index_kernels HX_FOR_ISA(hx_index_kernels) = {HX_INDEX_ENTRIES(AS_INDEX_MEMBER)};
