/* Selections: the ops that create bounded axes, such as nonzero and NMS. */
#ifndef HX_IMPORT_BOUNDED_SELECTION_H
#define HX_IMPORT_BOUNDED_SELECTION_H

#include "import/core/lengths.h"

/* The selected positions, and how many there are. Entries past `count` are 0. */
typedef struct hx_selection {
    hx_value *positions, *count;
} hx_selection;

/* The positions at which a bool vector is true. The capacity is the vector's length. */
hx_selection hx_select_all_true(hx_builder *b, hx_value *flags);
/* The flat positions at which a tensor is not zero. The capacity is limited by --capacity. */
hx_selection hx_select_true(hx_call *call, hx_tensor *mask);
/* Converts flat positions in `shape` to coordinates along one axis. */
hx_value *hx_coordinates_along(hx_builder *b, hx_value *positions, const hx_shape *shape, int axis);

extern const hx_rule hx_selection_rules[];

/* Lets each selection stop early if only its first few positions are used, as in `nms(...)[:100]`. */
hx_status hx_narrow_selections(hx_graph **graph, hx_error *error);

#endif
