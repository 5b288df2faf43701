/* Checks the weights and NPU contexts of a program file against their checksums, each once.
 *
 * Most of the cost of a checksum is bringing the data in from memory. So a loader checks each weight just before it
 * packs it, and whatever it did not pack at the end. */
#ifndef HX_HXP_DATA_CHECK_H
#define HX_HXP_DATA_CHECK_H

#include "ir/module.h"

typedef struct hx_data_check {
    const hx_module *module;
    const hx_blob *file;
    hx_table by_address; /* of the module's stored blobs */
    bool *is_done;       /* for each of those */
    bool is_corrupt;
} hx_data_check;

/* For a module that was read from `file`. Checks the contexts at once, since QNN must not see a damaged one. */
hx_status hx_data_check_start(hx_data_check *check, hx_module *module, const hx_blob *file, hx_error *error);
/* `check` is an hx_data_check. Ignores a constant that is not in the file. Damage is reported by the finish. */
void hx_check_constant(void *check, const hx_value *constant);
hx_status hx_data_check_finish(hx_data_check *check, hx_error *error);

#endif
