#include "hxp/data_check.h"

#include "ir/constant.h"

/* Smaller blobs are not paged out after hashing: each would cost a system call and free little memory. */
#define LEAST_PAGED_OUT_BYTES 65536
/* A larger weight is paged out even if it is packed next. Otherwise it would be in memory twice. */
#define MOST_RESIDENT_BYTES ((size_t)16 << 20)

static void check_blob(hx_data_check *check, const hx_stored_blob *blob, bool is_needed_next) {
    bool *is_done = blob && blob->data ? &check->is_done[blob - check->module->stored_blobs.items] : NULL;
    if (!is_done || *is_done) return;
    *is_done = true;
    const hx_blob *paged = is_needed_next || blob->size < LEAST_PAGED_OUT_BYTES ? NULL : check->file;
    check->is_corrupt |= hx_hash_paging_out(paged, blob->data, blob->size, 0) != blob->hash;
}

static hx_status report(const hx_data_check *check, hx_error *error) {
    if (!check->is_corrupt) return HX_OK;
    return hx_fail(error, HX_BAD_FILE, "the program's data is corrupt (a checksum is wrong): copy or compile it again");
}

hx_status hx_data_check_start(hx_data_check *check, hx_module *module, const hx_blob *file, hx_error *error) {
    hx_arena *arena = &module->ir.arena;
    *check = (hx_data_check){module, file, {.arena = arena}, HX_NEW(arena, bool, module->stored_blobs.count)};
    if (!check->is_done) return hx_fail_memory(error);
    for (size_t i = 0; i < module->stored_blobs.count; i++) {
        hx_stored_blob *blob = &module->stored_blobs.items[i];
        if (blob->data && blob->size && !hx_table_put(&check->by_address, (uintptr_t)blob->data, blob))
            return hx_fail_memory(error);
    }
    for (size_t i = 0; i < module->contexts.count; i++)
        check_blob(check, hx_table_get(&check->by_address, (uintptr_t)module->contexts.items[i].data), true);
    return report(check, error);
}

void hx_check_constant(void *check, const hx_value *constant) {
    const hx_stored_blob *blob = hx_table_get(&((hx_data_check *)check)->by_address, (uintptr_t)hx_held_data(constant));
    check_blob(check, blob, hx_held_bytes(constant) <= MOST_RESIDENT_BYTES);
}

hx_status hx_data_check_finish(hx_data_check *check, hx_error *error) {
    for (size_t i = 0; i < check->module->stored_blobs.count; i++)
        check_blob(check, &check->module->stored_blobs.items[i], false);
    hx_blob_page_out(check->file, check->file->data, check->file->size);
    return report(check, error);
}
