/* Files of a session's variables: weights, state and checkpoints. Each has a checksum, which opening it verifies. */
#ifndef HX_DATA_VARIABLES_H
#define HX_DATA_VARIABLES_H

#include "base/arena.h"
#include "formats/safetensors.h"
#include "hexcast/runtime.h"

/* Tensors in memory. Start a list with `hx_tensor_list list = {.arena.host = host};`, and free its arena. */
typedef struct hx_tensor_list {
    hx_arena arena;
    HX_LIST(hx_saved_tensor) tensors;
    HX_LIST(void *) data;
    const char *classes; /* for the file's metadata, or NULL */
    bool out_of_memory;  /* reported when the list is saved */
} hx_tensor_list;

void hx_tensor_list_add(hx_tensor_list *list, const char *name, hx_type type, void *data);
/* Adds the session's variables without copying them. A variable that has any of `skipped_flags` is left out. */
void hx_tensor_list_add_variables(hx_tensor_list *list, const hx_session *session, uint32_t skipped_flags);

/* Opens `file`, writes the tensors and commits it. */
hx_status hx_tensor_list_save(hx_tensor_list *list, const char *path, hx_output_options options, hx_output_file *file,
                              hx_error *error);

#endif
