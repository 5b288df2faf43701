/* A .npz is a zip archive of .npy files. */
#include <string.h>

#include "formats/decoders/decoders.h"
#include "formats/decoders/zip.h"
#include "formats/npy.h"

static hx_status add_array(hx_tensor_file *file, const hx_zip *zip, hx_zip_entry *entry, size_t name_length,
                           hx_error *error) {
    HX_TRY(hx_zip_read(zip, entry, error));
    hx_span contents = entry->contents;
    const char *name = hx_arena_text(&file->arena, entry->path, name_length);
    if (!name || !HX_PUSH(&file->arena, &file->unpacked, contents.blob)) return hx_fail_memory(error);
    hx_blob_retain(contents.blob);
    hx_status status = hx_npy_parse(file, name, contents.data, contents.size, error);
    if (status != HX_OK) hx_error_prefix(error, "%s", entry->path);
    return status;
}

static hx_status add_arrays(hx_tensor_file *file, hx_unpacked *owner, hx_error *error) {
    hx_zip zip;
    HX_TRY(hx_zip_open(owner, (hx_span){file->mapping->data, file->mapping->size, file->mapping}, &zip, error));
    for (hx_zip_entry *entry = zip.entries; entry < zip.entries + zip.entry_count; entry++) {
        const char *extension = strrchr(entry->path, '.');
        if (extension && strcmp(extension, ".npy") == 0)
            HX_TRY(add_array(file, &zip, entry, (size_t)(extension - entry->path), error));
    }
    if (file->tensors.count || zip.entry_count == 0) return HX_OK;
    return hx_fail(error, HX_BAD_FILE,
                   "this archive holds no NumPy arrays. If torch.save wrote it, save the tensors with "
                   "safetensors.torch.save_file({\"name\": tensor}, path) instead");
}

hx_status hx_npz_parse(hx_tensor_file *file, hx_error *error) {
    hx_unpacked owner = {.arena.host = file->arena.host, .saves_memory = true};
    hx_status status = add_arrays(file, &owner, error);
    hx_unpacked_free(&owner);
    return status;
}
