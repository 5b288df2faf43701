/* The ops that bounded axes come from. */
#ifndef HX_IMPORT_BOUNDED_SELECTION_H
#define HX_IMPORT_BOUNDED_SELECTION_H

#include "import/core/lengths.h"

/* Positions, which are 0 past their count. */
typedef struct hx_selection {
    hx_value *positions, *count;
} hx_selection;

/* Where a bool vector is true, with room for all of it. */
hx_selection hx_select_all_true(hx_builder *b, hx_value *flags);
/* Where a tensor is not zero, in row-major order, with the room that the user allows this node. */
hx_selection hx_select_true(hx_call *call, hx_tensor *mask);
/* The coordinates along one axis of flat positions in `shape`. */
hx_value *hx_coordinates_along(hx_builder *b, hx_value *positions, const hx_shape *shape, int axis);

extern const hx_rule hx_selection_rules[];

/* Lets each selection stop early if only its first few positions count, as in `nms(...)[:100]`. */
hx_status hx_narrow_selections(hx_graph **graph, hx_error *error);

#endif
