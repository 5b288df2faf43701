/* Asks QNN about a placement until all its partitions are prepared. */
#ifndef HX_PARTITION_SETTLE_H
#define HX_PARTITION_SETTLE_H

#include "compilation/compilation.h"
#include "partition/placement.h"

hx_status hx_placement_settle(hx_compilation *c, hx_placement *placement, hx_error *error);

#endif
