/* A .safetensors file is the header's length in 8 bytes, a JSON header, and the data. The header's offsets count from
 * the start of the data. */
#include "formats/safetensors.h"

#include <string.h>

#include "base/hash.h"
#include "formats/json.h"
#include "formats/json_tree.h"

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; /* the format's own limit */

static const char *const dtype_names[HX_DTYPE_COUNT] = {
    [HX_F32] = "F32", [HX_F16] = "F16", [HX_BF16] = "BF16", [HX_F64] = "F64", [HX_BOOL] = "BOOL", [HX_I8] = "I8",
    [HX_U8] = "U8",   [HX_I16] = "I16", [HX_U16] = "U16",   [HX_I32] = "I32", [HX_I64] = "I64",
};

static void set_dtype(hx_stored_tensor *tensor, const char *name) {
    tensor->is_unsigned = strcmp(name, "U32") == 0 || strcmp(name, "U64") == 0;
    if (tensor->is_unsigned) name = name[1] == '3' ? "I32" : "I64";
    tensor->unreadable = name;
    for (int dtype = 0; dtype < HX_DTYPE_COUNT; dtype++) {
        if (strcmp(name, dtype_names[dtype]) != 0) continue;
        tensor->type.dtype = (hx_dtype)dtype;
        tensor->unreadable = NULL;
    }
}

/* Copies the first `capacity` numbers of an array. Returns false unless all its items are whole and not negative. */
static bool read_counts(const hx_json *array, int64_t *counts, size_t capacity) {
    for (size_t i = 0; i < hx_json_length(array); i++) {
        if (array->items[i].kind != HX_JSON_INT || array->items[i].integer < 0) return false;
        if (i < capacity) counts[i] = array->items[i].integer;
    }
    return hx_json_is(array, HX_JSON_ARRAY);
}

static const char *text_or_null(const hx_json *object, const char *key) {
    const hx_json *member = hx_json_member(object, key);
    return hx_json_is(member, HX_JSON_TEXT) ? member->text : NULL;
}

static hx_status read_entry(const hx_json *entry, const uint8_t *data, size_t data_size, hx_stored_tensor *tensor,
                            hx_error *error) {
    const hx_json *shape = hx_json_member(entry, "shape"), *offsets = hx_json_member(entry, "data_offsets");
    const char *dtype = text_or_null(entry, "dtype");
    int64_t range[2] = {0};
    size_t rank = hx_json_length(shape);
    if (!dtype || !read_counts(shape, tensor->type.shape.dims, HX_MAX_RANK) || hx_json_length(offsets) != 2 ||
        !read_counts(offsets, range, 2))
        return hx_fail(error, HX_BAD_FILE, "the file is corrupt: its header does not describe '%s'", tensor->name);

    set_dtype(tensor, dtype);
    if (rank > HX_MAX_RANK) tensor->unreadable = "a tensor of more than 8 axes";
    if (tensor->unreadable) return HX_OK;
    tensor->type.shape.rank = (int)rank;
    if (!hx_shape_is_valid(&tensor->type.shape) || range[1] - range[0] != (int64_t)hx_type_bytes(&tensor->type))
        return hx_fail(error, HX_BAD_FILE, "the file is corrupt: the size of '%s' is not its shape's", tensor->name);
    if ((uint64_t)range[1] > data_size)
        return hx_fail(error, HX_BAD_FILE, "the file is truncated: '%s' runs past its end", tensor->name);
    tensor->data = data + range[0];
    return HX_OK;
}

static const struct {
    const char *name;
    size_t offset;
} metadata_keys[] = {{HX_CHECKSUM_KEY, offsetof(hx_metadata, checksum)},
                     {"hexcast.classes", offsetof(hx_metadata, classes)},
                     {"files", offsetof(hx_metadata, files)},
                     {"hexcast.staged_from", offsetof(hx_metadata, staged_from)}};

static const char **metadata_text(hx_metadata *metadata, size_t key) {
    return (const char **)((char *)metadata + metadata_keys[key].offset);
}

uint64_t hx_tensor_checksum(const char *name, const hx_type *type, const void *data) {
    uint64_t hash = hx_hash(name, strlen(name), type->dtype);
    hash = hx_hash(type->shape.dims, (size_t)type->shape.rank * sizeof *type->shape.dims, hash);
    return hx_hash(data, hx_type_bytes(type), hash);
}

hx_status hx_safetensors_parse(hx_tensor_file *file, const uint8_t *data, size_t size, hx_error *error) {
    uint64_t header_size = UINT64_MAX;
    if (size >= sizeof header_size) memcpy(&header_size, data, sizeof header_size);
    if (header_size > MAX_HEADER_BYTES) return hx_fail(error, HX_BAD_FILE, "this is not a .safetensors file");
    size -= sizeof header_size;
    if (header_size > size) return hx_fail(error, HX_BAD_FILE, "the file is truncated: it ends within its header");

    const uint8_t *header = data + sizeof header_size;
    const hx_json *root;
    HX_TRY(hx_json_parse_strict(&file->arena, (const char *)header, strnlen((const char *)header, header_size), &root,
                                NULL, error));
    if (root->kind != HX_JSON_OBJECT) return hx_fail(error, HX_BAD_FILE, "this is not a .safetensors file");
    for (size_t i = 0; i < HX_COUNT(metadata_keys); i++)
        *metadata_text(&file->metadata, i) = text_or_null(hx_json_member(root, "__metadata__"), metadata_keys[i].name);
    for (size_t i = 0; i < root->count; i++) {
        hx_stored_tensor tensor = {.name = root->items[i].key};
        if (strcmp(tensor.name, "__metadata__") == 0) continue;
        HX_TRY(read_entry(&root->items[i], header + header_size, size - header_size, &tensor, error));
        if (!HX_PUSH(&file->arena, &file->tensors, tensor)) return hx_fail_memory(error);
    }
    return HX_OK;
}

/* The format allows no gaps between tensors. Placing those with wider elements first keeps every tensor aligned. */
static void lay_out(hx_saved_tensor *tensors, size_t count) {
    uint64_t position = 0;
    for (size_t width = sizeof(double); width > 0; width /= 2) {
        for (size_t i = 0; i < count; i++) {
            if (hx_dtype_size(tensors[i].type.dtype) != width) continue;
            tensors[i].position = position;
            position += hx_type_bytes(&tensors[i].type);
        }
    }
}

static void write_metadata(hx_buffer *header, hx_metadata *metadata) {
    bool is_open = false;
    for (size_t i = 0; i < HX_COUNT(metadata_keys); i++) {
        if (!*metadata_text(metadata, i)) continue;
        if (!is_open) {
            hx_json_open(header, "__metadata__", '{');
            hx_json_add_text(header, "format", "pt"); /* Hugging Face's loaders refuse metadata that names no format */
        }
        is_open = true;
        hx_json_add_text(header, metadata_keys[i].name, *metadata_text(metadata, i));
    }
    if (is_open) hx_json_close(header, "}");
}

static void write_header(hx_buffer *header, const hx_saved_tensor *tensors, size_t count, hx_metadata metadata) {
    hx_json_open(header, NULL, '{');
    write_metadata(header, &metadata);
    for (const hx_saved_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        int64_t offsets[] = {(int64_t)tensor->position, (int64_t)(tensor->position + hx_type_bytes(&tensor->type))};
        hx_json_open(header, tensor->name, '{');
        hx_json_add_text(header, "dtype", dtype_names[tensor->type.dtype]);
        hx_json_add_ints(header, "shape", tensor->type.shape.dims, (size_t)tensor->type.shape.rank);
        hx_json_add_ints(header, "data_offsets", offsets, HX_COUNT(offsets));
        hx_json_close(header, "}");
    }
    hx_json_close(header, "}");
    hx_buffer_printf(header, "%*s", (int)(hx_round_up(header->size, sizeof(double)) - header->size), "");
}

hx_status hx_safetensors_write_header(const hx_host *host, hx_output_file *file, hx_saved_tensor *tensors, size_t count,
                                      hx_metadata metadata, hx_error *error) {
    hx_buffer header = {.host = host};
    lay_out(tensors, count);
    write_header(&header, tensors, count, metadata);
    hx_status status = header.failed ? hx_fail_memory(error) : HX_OK;
    if (header.size > MAX_HEADER_BYTES)
        status = hx_fail(error, HX_UNSUPPORTED, "%s would list more names than a .safetensors file can: split the data",
                         file->path);
    if (status == HX_OK) {
        uint64_t header_size = header.size;
        hx_output_write(file, &header_size, sizeof header_size);
        hx_output_write(file, header.data, header.size);
        for (size_t i = 0; i < count; i++) tensors[i].position += file->size;
    } else {
        hx_output_discard(file);
    }
    hx_buffer_free(&header);
    return status;
}

hx_status hx_safetensors_begin(const hx_host *host, hx_output_file *file, const char *path, hx_saved_tensor *tensors,
                               size_t count, hx_error *error) {
    HX_TRY(hx_output_open(file, path, error));
    return hx_safetensors_write_header(host, file, tensors, count, (hx_metadata){0}, error);
}

void hx_safetensors_append(hx_output_file *file, hx_saved_tensor *tensor, const void *data, size_t bytes) {
    hx_safetensors_append_pieces(file, tensor, data, bytes, 1, bytes);
}

void hx_safetensors_append_pieces(hx_output_file *file, hx_saved_tensor *tensor, const void *data, size_t data_bytes,
                                  size_t pieces, size_t piece_bytes) {
    size_t tensor_bytes = hx_type_bytes(&tensor->type);
    for (size_t i = 0; piece_bytes && i < pieces; i++)
        hx_output_write_at(file, tensor->position + i * (tensor_bytes / pieces),
                           (const char *)data + i * (data_bytes / pieces), piece_bytes);
    tensor->position += piece_bytes;
}
