/* Checks each weight and NPU context of a program file against its checksum, once.
 *
 * Most of a checksum's cost is reading the data from memory. So the loader checks each weight just before packing it,
 * and checks the remaining data at the end. */
#ifndef HX_HXP_DATA_CHECK_H
#define HX_HXP_DATA_CHECK_H

#include "ir/module.h"

typedef struct hx_data_check {
    const hx_module *module;
    const hx_blob *file;
    hx_table by_address; /* maps a data address to its hx_stored_blob */
    bool *is_done;       /* for each stored blob */
    bool is_corrupt;
} hx_data_check;

/* `module` was read from `file`. Checks the NPU contexts immediately, because QNN must never see a damaged context. */
hx_status hx_data_check_start(hx_data_check *check, hx_module *module, const hx_blob *file, hx_error *error);
/* `check` is an hx_data_check. A constant that is not in the file is ignored. hx_data_check_finish reports any
 * damage. */
void hx_check_constant(void *check, const hx_value *constant);
hx_status hx_data_check_finish(hx_data_check *check, hx_error *error);

#endif
