/* Temporary folders on this machine. */
#ifndef HX_DEVICE_SCRATCH_H
#define HX_DEVICE_SCRATCH_H

#include "base/arena.h"
#include "base/error.h"

/* Creates one under TMPDIR. */
hx_status hx_scratch_create(hx_arena *arena, const char **out_folder, hx_error *error);
/* Removes it with all that it holds. NULL is passed over. */
void hx_scratch_remove(const char *folder);

#endif
