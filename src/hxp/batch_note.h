/* Stores each method's batch axes in the program.
 *
 * They are found right after import, because the NPU's rewrites rearrange axes, and constants may later exist only in a
 * QNN context. The note "batch.METHOD" holds decimal numbers, each followed by a space: the kind, the rows, whether
 * state is carried, and the hx_batch_axis (axis, outer) of each input and result. The reason text comes last. */
#ifndef HX_HXP_BATCH_NOTE_H
#define HX_HXP_BATCH_NOTE_H

#include "hexcast/batch.h"
#include "ir/module.h"

/* Reads the method's batch axes from its note, or else finds them in its graph. The result lives in `arena` or in the
 * module. A method named `train` is treated as training only if the module has a loss note. */
hx_status hx_method_batch(hx_arena *arena, const hx_module *module, const hx_method *method, hx_batch *out,
                          hx_error *error);

hx_status hx_write_batch_note(hx_module *module, const hx_method *method, hx_error *error);

#endif
