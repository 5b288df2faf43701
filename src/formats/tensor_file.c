#include "formats/tensor_file.h"

#include <stdlib.h>
#include <string.h>

#include "formats/npy.h"
#include "formats/safetensors.h"

enum { MAX_LISTED = 12 };

static bool has_magic(const hx_blob *blob, size_t offset, const char *magic) {
    size_t length = strlen(magic);
    return blob->size >= offset + length && memcmp((const char *)blob->data + offset, magic, length) == 0;
}

static hx_status parse(hx_tensor_file *file, const hx_data_formats *formats, hx_error *error) {
    const hx_blob *blob = file->mapping;
    if (has_magic(blob, 0, "\x93NUMPY")) return hx_npy_parse(file, "", blob->data, blob->size, error);
    if (has_magic(blob, 0, "PK\3\4") || has_magic(blob, 0, "PK\5\6")) {
        if (formats->parse_npz) return formats->parse_npz(file, error);
        return hx_fail(error, HX_UNSUPPORTED, "hexcast-run reads no .npz files; save it as .safetensors");
    }
    if (has_magic(blob, 8, "{")) return hx_safetensors_parse(file, blob->data, blob->size, error);
    if (blob->size == 0) return hx_fail(error, HX_BAD_FILE, "the file is empty");
    return hx_fail(error, HX_BAD_FILE,
                   "this is not a .safetensors, .npz or .npy file; save the tensors with "
                   "safetensors.torch.save_file({\"name\": tensor}, path)");
}

/* It goes backwards, so that the first of several tensors with one name is the one that is found. */
static hx_status index_names(hx_tensor_file *file, hx_error *error) {
    file->by_name.arena = &file->arena;
    for (size_t i = file->tensors.count; i-- > 0;) {
        hx_stored_tensor *tensor = &file->tensors.items[i];
        if (!hx_table_put_text(&file->by_name, tensor->name, tensor)) return hx_fail_memory(error);
    }
    return HX_OK;
}

hx_status hx_tensor_file_open_unchecked(const hx_host *host, const hx_data_formats *formats, const char *path,
                                        hx_tensor_file *out_file, hx_error *error) {
    *out_file = (hx_tensor_file){.arena = {.host = host}};
    HX_TRY(hx_blob_map_file(host, path, &out_file->mapping, error));
    hx_status status = parse(out_file, formats, error);
    if (status == HX_OK) status = index_names(out_file, error);
    if (status != HX_OK) {
        hx_error_prefix(error, "%s", path);
        hx_tensor_file_close(out_file);
    }
    return status;
}

static bool matches_checksum(const hx_tensor_file *file) {
    uint64_t sum = 0;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const hx_stored_tensor *tensor = &file->tensors.items[i];
        if (tensor->unreadable || tensor->is_unsigned) return false;
        sum += hx_tensor_checksum(tensor->name, &tensor->type, tensor->data);
    }
    return sum == strtoull(file->metadata.checksum, NULL, 16);
}

hx_status hx_tensor_file_open(const hx_host *host, const hx_data_formats *formats, const char *path,
                              hx_tensor_file *out_file, hx_error *error) {
    HX_TRY(hx_tensor_file_open_unchecked(host, formats, path, out_file, error));
    if (!out_file->metadata.checksum || matches_checksum(out_file)) return HX_OK;
    hx_tensor_file_close(out_file);
    return hx_fail(error, HX_BAD_FILE,
                   "%s is damaged: it does not match its checksum. Use another copy, or if it was changed on purpose, "
                   "save it without the metadata '" HX_CHECKSUM_KEY "'",
                   path);
}

void hx_tensor_file_close(hx_tensor_file *file) {
    for (size_t i = 0; i < file->unpacked.count; i++) hx_blob_release(file->unpacked.items[i]);
    hx_blob_release(file->mapping);
    hx_arena_free(&file->arena);
    *file = (hx_tensor_file){0};
}

static void page_out(const hx_blob *blob) { hx_blob_page_out(blob, blob->data, blob->size); }

void hx_tensor_file_page_out(const hx_tensor_file *file) {
    page_out(file->mapping);
    for (size_t i = 0; i < file->unpacked.count; i++) page_out(file->unpacked.items[i]);
}

const hx_stored_tensor *hx_tensor_file_find(const hx_tensor_file *file, const char *name) {
    return hx_table_get_text(&file->by_name, name);
}

void hx_tensor_file_list(const hx_tensor_file *file, hx_error *error) {
    size_t count = file->tensors.count;
    if (count == 0) hx_error_append(error, "nothing");
    for (size_t i = 0; i < HX_MIN(count, MAX_LISTED); i++) {
        const hx_stored_tensor *tensor = &file->tensors.items[i];
        hx_error_append(error, "%s", i ? ", " : "");
        if (*tensor->name) hx_error_append(error, "'%s' ", tensor->name);
        hx_error_append(error, "%s", tensor->unreadable ? tensor->unreadable : hx_type_text(&tensor->type).text);
    }
    if (count > MAX_LISTED) hx_error_append(error, " and %zu more", count - MAX_LISTED);
}
