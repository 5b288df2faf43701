/* An ONNX file, which is imported, simplified and run. It lies in a folder of its own, beside a file of weights. */
#include <pb_decode.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "hexcast/files.h"
#include "support/running.h"

enum { MOST_FIELDS = 256, MOST_DEPTH = 16 };

/* The bytes from `start` are its tag, from `value` its number or length, and from `contents` its string or message. */
typedef struct field {
    size_t start, value, contents, end;
    pb_wire_type_t type;
} field;

/* Returns the number of fields, or 0 if the bytes are not a message. */
static size_t split(const uint8_t *data, size_t size, field *fields) {
    pb_istream_t stream = pb_istream_from_buffer(data, size);
    size_t count = 0;
    for (; stream.bytes_left > 0 && count < MOST_FIELDS; count++) {
        field *f = &fields[count];
        uint32_t number;
        uint64_t length = 0;
        bool is_at_end;
        f->start = size - stream.bytes_left;
        if (!pb_decode_tag(&stream, &f->type, &number, &is_at_end) || number > 32) return 0;
        f->value = size - stream.bytes_left;
        if (!(f->type == PB_WT_STRING ? pb_decode_varint(&stream, &length) : pb_skip_field(&stream, f->type))) return 0;
        f->contents = size - stream.bytes_left;
        if (!pb_read(&stream, NULL, length)) return 0;
        f->end = size - stream.bytes_left;
    }
    return count;
}

static void append_varint(hx_buffer *out, uint64_t number) {
    for (; number >= 0x80; number >>= 7) hx_buffer_append(out, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    hx_buffer_append(out, &(uint8_t){(uint8_t)number}, 1);
}

static uint64_t awkward_number(uint64_t *random) {
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, 1LL << 32, 1LL << 40, 1000, 65536};
    return fuzz_random(random, 4) ? fuzz_random(random, 36) - 6
                                  : (uint64_t)extremes[fuzz_random(random, HX_COUNT(extremes))];
}

/* Changes a string's bytes. Raw data is often a list of sizes or axes, so it may get an awkward int64. */
static void mutate_bytes(const uint8_t *data, size_t size, uint64_t *random, hx_buffer *out) {
    hx_buffer_append(out, data, size);
    if (out->size == 0) return;
    if (size % 8 == 0 && fuzz_random(random, 2))
        hx_store_int(HX_I64, out->data, fuzz_random(random, size / 8), (int64_t)awkward_number(random));
    else
        out->size = LLVMFuzzerMutate((uint8_t *)out->data, size, size);
}

/* Drops, repeats or changes one field, at any depth, and keeps the lengths of the messages around it right. */
static void mutate(const uint8_t *data, size_t size, int depth, uint64_t *random, hx_buffer *out) {
    field fields[MOST_FIELDS];
    size_t count = depth < MOST_DEPTH ? split(data, size, fields) : 0;
    if (count == 0) {
        mutate_bytes(data, size, random, out);
        return;
    }
    field f = fields[fuzz_random(random, count)], other = fields[fuzz_random(random, count)];
    if (other.end - other.start > f.end - f.start) f = other;
    size_t choice = fuzz_random(random, 16);
    hx_buffer_append(out, data, f.start);
    if (choice == 0) {
        hx_buffer_append(out, data + f.start, f.end - f.start);
        hx_buffer_append(out, data + other.start, other.end - other.start);
    } else if (choice > 1) {
        hx_buffer contents = {0};
        if (f.type != PB_WT_VARINT) {
            size_t first = f.type == PB_WT_STRING ? f.contents : f.value;
            mutate(data + first, f.end - first, f.type == PB_WT_STRING ? depth + 1 : MOST_DEPTH, random, &contents);
        }
        hx_buffer_append(out, data + f.start, f.value - f.start);
        if (f.type == PB_WT_VARINT) append_varint(out, awkward_number(random));
        if (f.type == PB_WT_STRING) append_varint(out, contents.size);
        hx_buffer_append(out, contents.data, contents.size);
        hx_buffer_free(&contents);
    }
    hx_buffer_append(out, data + f.end, size - f.end);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = seed;
    hx_buffer changed = {0};
    if (fuzz_random(&random, 8)) mutate(data, size, 0, &random, &changed);
    return fuzz_replace(data, size, capacity, &changed);
}

static hx_scratch *folder;

static void remove_folder(void) { hx_scratch_destroy(folder); }

static const char *model_path(void) {
    static const float weights[64] = {1, 2, 3};
    static char path[HX_MAX_PATH];
    if (folder) return path;
    fuzz_require(hx_scratch_create(NULL, NULL, &folder, NULL) == HX_OK && atexit(remove_folder) == 0, "no folder");
    (void)snprintf(path, sizeof path, "%s/weights", hx_scratch_path(folder));
    fuzz_require(hx_write_file(path, weights, sizeof weights, NULL) == HX_OK, "the weights cannot be written");
    (void)snprintf(path, sizeof path, "%s/model.onnx", hx_scratch_path(folder));
    return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char open_size[] = "batch";
    hx_input_shape batch = {open_size, {1, {2}}};
    bool is_dynamic = memmem(data, size, open_size, strlen(open_size)) != NULL;
    fuzz_run_model(data, size, model_path(), &(hx_import_options){.shapes = &batch, .shape_count = is_dynamic});
    return 0;
}
