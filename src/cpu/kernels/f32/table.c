#include "cpu/kernels/f32/indexing_entries.h"

#define AS_MEMBER(name) .name = HX_ENTRY(name),

const hx_float_kernels HX_FOR_ISA(hx_float_kernels) = {.indexing = &HX_FOR_ISA(hx_index_kernels),
                                                       .lanes = HX_LANES,
                                                       .panel_vectors = HX_PANEL_VECTORS,
                                                       .tile_rows = HX_TILE_ROWS,
                                                       HX_ENTRIES(AS_MEMBER)};
