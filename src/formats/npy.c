#include "formats/npy.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, LENGTH_OFFSET = 8 };

static const struct {
    const char *code;
    hx_dtype dtype;
} dtype_codes[] = {{"f2", HX_F16}, {"f4", HX_F32}, {"f8", HX_F64}, {"b1", HX_BOOL}, {"i1", HX_I8},  {"u1", HX_U8},
                   {"i2", HX_I16}, {"u2", HX_U16}, {"i4", HX_I32}, {"u4", HX_I32},  {"i8", HX_I64}, {"u8", HX_I64}};

/* The start of a key's value, or NULL. */
static const char *find_value(const char *header, const char *quoted_key) {
    const char *at = strstr(header, quoted_key);
    if (!at) return NULL;
    at += strlen(quoted_key);
    return at + strspn(at, ": ");
}

static void set_dtype(hx_stored_tensor *tensor, const char *descr) {
    tensor->unreadable = "text, objects, records or complex numbers";
    if (strlen(descr) < 5 || descr[0] != '\'' || descr[4] != '\'') return;
    for (size_t i = 0; i < HX_COUNT(dtype_codes); i++) {
        if (memcmp(descr + 2, dtype_codes[i].code, 2) != 0) continue;
        hx_dtype dtype = tensor->type.dtype = dtype_codes[i].dtype;
        tensor->is_unsigned = descr[2] == 'u' && (dtype == HX_I32 || dtype == HX_I64);
        tensor->big_endian = descr[1] == '>';
        tensor->unreadable = NULL;
    }
}

static bool parse_shape(const char *at, hx_shape *shape) {
    if (*at++ != '(') return false;
    while (isdigit((unsigned char)*at) && shape->rank < HX_MAX_RANK) {
        char *end;
        shape->dims[shape->rank++] = strtoll(at, &end, 10);
        at = end + strspn(end, "L, ");
    }
    return *at == ')' && hx_shape_is_valid(shape);
}

static hx_status parse_header(const char *header, hx_stored_tensor *tensor, hx_error *error) {
    const char *descr = find_value(header, "'descr'"), *order = find_value(header, "'fortran_order'");
    const char *shape = find_value(header, "'shape'");
    if (!descr || !order || !shape) return hx_fail(error, HX_BAD_FILE, "the file is corrupt: its header lacks a key");
    set_dtype(tensor, descr);
    tensor->column_major = *order == 'T';
    if (tensor->unreadable || parse_shape(shape, &tensor->type.shape)) return HX_OK;
    return hx_fail(error, HX_BAD_FILE, "the array's shape is corrupt, too large, or of more than 8 axes");
}

hx_status hx_npy_parse(hx_tensor_file *file, const char *name, const uint8_t *data, size_t size, hx_error *error) {
    if (size < LENGTH_OFFSET + sizeof(uint32_t)) return hx_fail(error, HX_BAD_FILE, "the file is truncated");
    int version = data[MAGIC_BYTES];
    if (memcmp(data, "\x93NUMPY", MAGIC_BYTES) != 0 || version < 1 || version > 3)
        return hx_fail(error, HX_BAD_FILE, "this is not a .npy file of version 1, 2 or 3");
    uint32_t header_size = 0;
    size_t length_bytes = version == 1 ? 2 : 4, header_offset = LENGTH_OFFSET + length_bytes;
    memcpy(&header_size, data + LENGTH_OFFSET, length_bytes);
    if (header_size > size - header_offset)
        return hx_fail(error, HX_BAD_FILE, "the file is truncated: it ends within its header");

    const char *header = hx_arena_text(&file->arena, (const char *)data + header_offset, header_size);
    if (!header) return hx_fail_memory(error);
    hx_stored_tensor tensor = {.name = name, .data = data + header_offset + header_size};
    HX_TRY(parse_header(header, &tensor, error));
    if (!tensor.unreadable && hx_type_bytes(&tensor.type) > size - header_offset - header_size)
        return hx_fail(error, HX_BAD_FILE, "the file is truncated: it is too short for %s",
                       hx_type_text(&tensor.type).text);
    return HX_PUSH(&file->arena, &file->tensors, tensor) ? HX_OK : hx_fail_memory(error);
}
