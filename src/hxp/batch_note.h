/* A method's batch axes, as a program stores them.
 *
 * They are found in the graph as it was imported, since the forms that an NPU needs can hide them, and its constants
 * may live in a context alone. The note "batch.METHOD" holds decimal numbers, each followed by a space: the kind, the
 * rows, whether state is carried, and the axis and `outer` of each input and result. The reason ends it. */
#ifndef HX_HXP_BATCH_NOTE_H
#define HX_HXP_BATCH_NOTE_H

#include "hexcast/batch.h"
#include "ir/module.h"

#define HX_BATCH_NOTE_PREFIX "batch."

/* From the method's note if it has one, and else from its graph. Everything is allocated in `arena`, or belongs to
 * the module. A `train` method counts as one only once it has its loss and gradients. */
hx_status hx_method_batch(hx_arena *arena, const hx_module *module, const hx_method *method, hx_batch *out,
                          hx_error *error);

hx_status hx_write_batch_note(hx_module *module, const hx_method *method, hx_error *error);

#endif
