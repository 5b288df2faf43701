/* A .safetensors file is the header's length in 8 bytes, a JSON header, and the data. The header's offsets count from
 * the start of the data. */
#include "formats/safetensors.h"

#include <string.h>

#include "base/hash.h"
#include "formats/json.h"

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

/* Keeps the first `capacity` numbers of an array, and gives its length. */
static size_t read_counts(hx_json_reader *reader, int64_t *counts, size_t capacity) {
    size_t length = 0;
    for (; hx_json_next_item(reader, length); length++) {
        int64_t count = hx_json_read_count(reader);
        if (length < capacity) counts[length] = count;
    }
    return length;
}

static hx_status read_entry(hx_json_reader *reader, size_t data_size, hx_stored_tensor *tensor, hx_error *error) {
    const char *dtype = NULL;
    int64_t range[2] = {0};
    size_t rank = SIZE_MAX, range_length = 0;
    const char *key;
    for (size_t i = 0; (key = hx_json_next_key(reader, i)); i++) {
        if (strcmp(key, "dtype") == 0)
            dtype = hx_json_read_string(reader);
        else if (strcmp(key, "shape") == 0)
            rank = read_counts(reader, tensor->type.shape.dims, HX_MAX_RANK);
        else if (strcmp(key, "data_offsets") == 0)
            range_length = read_counts(reader, range, 2);
        else
            hx_json_skip_value(reader);
    }
    if (!dtype || rank == SIZE_MAX || range_length != 2) reader->failed = true;
    if (reader->failed) return HX_OK;

    set_dtype(tensor, dtype);
    if (rank > HX_MAX_RANK) tensor->unreadable = "a tensor of more than 8 axes";
    if (tensor->unreadable) return HX_OK;
    tensor->type.shape.rank = (int)rank;
    if (!hx_shape_is_valid(&tensor->type.shape) || range[1] - range[0] != (int64_t)hx_type_bytes(&tensor->type))
        return hx_fail(error, HX_BAD_FILE, "the file is corrupt: the size of '%s' is not its shape's", tensor->name);
    if ((uint64_t)range[1] > data_size)
        return hx_fail(error, HX_BAD_FILE, "the file is truncated: '%s' runs past its end", tensor->name);
    tensor->data = (const uint8_t *)reader->end + range[0];
    return HX_OK;
}

static void read_metadata(hx_json_reader *reader, hx_tensor_file *file) {
    if (hx_json_peek(reader) != '{') {
        hx_json_skip_value(reader);
        return;
    }
    const char *key;
    for (size_t i = 0; (key = hx_json_next_key(reader, i)); i++) {
        if (strcmp(key, HX_STAGED_FROM_KEY) == 0)
            file->staged_from = hx_json_read_string(reader);
        else if (strcmp(key, HX_CHECKSUM_KEY) == 0)
            file->checksum = hx_json_read_string(reader);
        else
            hx_json_skip_value(reader);
    }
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

    const char *header = (const char *)data + sizeof header_size, *name;
    hx_json_reader reader = {.arena = &file->arena, .at = header, .end = header + header_size};
    for (size_t i = 0; (name = hx_json_next_key(&reader, i)); i++) {
        if (strcmp(name, "__metadata__") == 0) {
            read_metadata(&reader, file);
            continue;
        }
        hx_stored_tensor tensor = {.name = name};
        HX_TRY(read_entry(&reader, size - header_size, &tensor, error));
        if (!HX_PUSH(&file->arena, &file->tensors, tensor)) return hx_fail_memory(error);
    }
    if (reader.out_of_memory) return hx_fail_memory(error);
    if (reader.too_deep) return hx_json_fail_nesting(error);
    if (hx_json_peek(&reader) || reader.failed)
        return hx_fail(error, HX_BAD_FILE, "the file is corrupt: byte %td of its header is wrong", reader.at - header);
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

static void write_header(hx_buffer *header, const hx_saved_tensor *tensors, size_t count, hx_metadata metadata) {
    hx_json_open(header, NULL, '{');
    if (metadata.text) {
        hx_json_open(header, "__metadata__", '{');
        hx_json_add_text(header, "format", "pt"); /* Hugging Face's loaders refuse metadata that names no format */
        hx_json_add_text(header, metadata.key, metadata.text);
        hx_json_close(header, "}");
    }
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
