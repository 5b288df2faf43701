/* What torch.save writes, as in a .pt2. The input is the pickle, which is put in an archive beside some storages. */
#include "import/pt2/saved.h"
#include "support/archive.h"

static void read_contents(const hx_stored *stored, const hx_host *host) {
    hx_span contents;
    hx_error error;
    if (!stored->problem && fuzz_succeeded(hx_stored_contents(stored, host, &contents, &error), &error))
        hx_blob_release(contents.blob);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint8_t storage[256];
    const hx_zip_entry entries[] = {{.name = "data/0", .contents = {storage, sizeof storage}},
                                    {.name = "data/1", .contents = {storage, 7}},
                                    {.name = "data/2", .contents = {storage, 0}},
                                    {.name = "data.pkl", .contents = {data, size}}};
    hx_buffer archive = fuzz_zip(entries, HX_COUNT(entries));
    const hx_host *host = fuzz_begin(1 << 20);
    hx_blob *file = hx_blob_borrow(host, archive.data, archive.size);
    hx_unpacked unpacked = {.arena.host = host};
    hx_stored_list tensors = {0};
    hx_error error = {0};
    if (fuzz_succeeded(hx_read_saved_tensors(&unpacked, (hx_span){file->data, file->size, file}, &tensors, &error),
                       &error))
        for (size_t i = 0; i < HX_MIN(tensors.count, 16); i++) read_contents(tensors.items[i], host);
    hx_unpacked_free(&unpacked);
    hx_blob_release(file);
    hx_buffer_free(&archive);
    fuzz_end();
    return 0;
}
