#include "import/onnx/aimet.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "formats/json_tree.h"
#include "formats/utf8.h"

/* A number, or lists of numbers that nest evenly. */
typedef struct numbers {
    HX_LIST(double) all;
    hx_shape shape;
} numbers;

/* After the first problem, reading goes on harmlessly. */
typedef struct reader {
    hx_arena *arena;
    hx_aimet_encoding encoding;
    hx_status status;
    hx_error *error;
} reader;

static bool require(reader *r, bool condition, const char *key, const char *problem) {
    if (!condition && r->status == HX_OK)
        r->status = hx_fail(r->error, HX_BAD_FILE, "the encoding of '%s': its %s %s", r->encoding.name, key, problem);
    return r->status == HX_OK;
}

static bool has_memory(reader *r, bool condition) {
    if (!condition && r->status == HX_OK) r->status = hx_fail_memory(r->error);
    return r->status == HX_OK;
}

static void collect(reader *r, const hx_json *json, const char *key, int depth, numbers *out) {
    if (depth == out->shape.rank) {
        bool is_number = hx_json_is(json, HX_JSON_INT) || hx_json_is(json, HX_JSON_REAL);
        if (require(r, is_number, key, "is missing, or is not made of numbers"))
            has_memory(r, HX_PUSH(r->arena, &out->all, hx_json_real(json)));
        return;
    }
    size_t length = hx_json_length(json);
    require(r, length && (int64_t)length == out->shape.dims[depth], key, "has lists that are empty or uneven");
    for (size_t i = 0; r->status == HX_OK && i < length; i++) collect(r, hx_json_item(json, i), key, depth + 1, out);
}

static numbers read_numbers(reader *r, const hx_json *object, const char *key) {
    numbers out = {0};
    const hx_json *json = hx_json_member(object, key);
    for (const hx_json *at = json; hx_json_is(at, HX_JSON_ARRAY) && out.shape.rank < HX_MAX_RANK;
         at = hx_json_item(at, 0))
        out.shape.dims[out.shape.rank++] = (int64_t)hx_json_length(at);
    collect(r, json, key, 0, &out);
    return out;
}

static int64_t read_int(reader *r, const hx_json *object, const char *key, int64_t lowest, int64_t highest) {
    const hx_json *json = hx_json_member(object, key);
    double number = hx_json_is(json, HX_JSON_INT) || hx_json_is(json, HX_JSON_REAL) ? hx_json_real(json) : NAN;
    bool fits = number >= (double)lowest && number <= (double)highest && number == floor(number);
    return require(r, fits, key, "is missing or out of range") ? (int64_t)number : lowest;
}

/* Multiplies LPBQ's integer for each block by its channel's unit. The channels are every `run`-th of the integers. */
static numbers block_scales(reader *r, numbers steps, numbers units, size_t run) {
    const bool match = run && units.all.count && steps.all.count % (run * units.all.count) == 0;
    require(r, match, "scales", "for channels and for blocks do not match");
    for (size_t i = 0; match && i < steps.all.count; i++)
        steps.all.items[i] = (float)steps.all.items[i] * (float)units.all.items[i / run % units.all.count];
    return steps;
}

/* Each zero point is `base` plus `sign` times an item of `given`, which may be empty. */
static void set_grid(reader *r, numbers scales, numbers given, double sign, double base) {
    hx_aimet_encoding *e = &r->encoding;
    e->shape = scales.shape;
    e->scale_count = scales.all.count;
    e->zero_point_count = HX_MAX(given.all.count, 1);
    e->scales = HX_NEW(r->arena, float, e->scale_count);
    e->zero_points = HX_NEW(r->arena, float, e->zero_point_count);
    if (!has_memory(r, e->scales && e->zero_points)) return;
    require(r, e->zero_point_count == 1 || e->zero_point_count == e->scale_count, "zero points",
            "do not match its scales");
    for (size_t i = 0; i < e->scale_count; i++) {
        double scale = scales.all.items[i];
        if (require(r, scale >= 0x1p-126 && scale < 0x1p127, "scale", "is not positive and finite"))
            e->scales[i] = (float)scale;
    }
    for (size_t i = 0; i < e->zero_point_count; i++) {
        double level = base + (given.all.count ? sign * given.all.items[i] : 0);
        if (require(r, fabs(level) <= 0x1p32 && level == floor(level), "zero point", "is not an integer"))
            e->zero_points[i] = (float)level;
    }
}

/* Levels run from 0 in the versions before 2, and an offset is added to them. */
static void set_offset_grid(reader *r, numbers scales, numbers offsets) {
    set_grid(r, scales, offsets, -1, -ldexp(1, r->encoding.bits - 1));
}

static bool is_float(const hx_json *entry) {
    return strcasecmp(hx_json_text(hx_json_member(entry, "dtype")), "float") == 0;
}

/* Version 0.6.1 has a list with an object for each channel. Overrides for QAIRT may give only `min` and `max`. */
static void read_channels(reader *r, const hx_json *channels) {
    if (is_float(hx_json_item(channels, 0))) return;
    const int bits = r->encoding.bits = (int)read_int(r, hx_json_item(channels, 0), "bitwidth", 2, 32);
    numbers scales = {0}, offsets = {0};
    for (size_t i = 0; r->status == HX_OK && i < hx_json_length(channels); i++) {
        const hx_json *channel = hx_json_item(channels, i);
        read_int(r, channel, "bitwidth", bits, bits);
        if (hx_json_member(channel, "scale") || !hx_json_member(channel, "max")) {
            collect(r, hx_json_member(channel, "scale"), "scale", 0, &scales);
            collect(r, hx_json_member(channel, "offset"), "offset", 0, &offsets);
            continue;
        }
        numbers ends = {0};
        collect(r, hx_json_member(channel, "min"), "min", 0, &ends);
        collect(r, hx_json_member(channel, "max"), "max", 0, &ends);
        if (r->status != HX_OK) return;
        double least = fmin(ends.all.items[0], 0), scale = (fmax(ends.all.items[1], 0) - least) / (ldexp(1, bits) - 1);
        has_memory(r, HX_PUSH(r->arena, &scales.all, scale) && HX_PUSH(r->arena, &offsets.all, round(least / scale)));
    }
    set_offset_grid(r, scales, offsets);
}

static void read_version_1(reader *r, const hx_json *entry) {
    if (is_float(entry)) return;
    hx_aimet_encoding *e = &r->encoding;
    const bool is_stepped = hx_json_member_is(entry, "enc_type", "LPBQ");
    e->bits = (int)read_int(r, entry, is_stepped ? "compressed_bw" : "bw", 2, 32);
    if (is_stepped || hx_json_member_is(entry, "enc_type", "PER_BLOCK"))
        e->block_size = read_int(r, entry, "block_size", 1, INT32_MAX);
    numbers scales = read_numbers(r, entry, "scale");
    numbers shifts =
        hx_json_member(entry, "zero_point_shift") ? read_numbers(r, entry, "zero_point_shift") : (numbers){0};
    for (size_t i = 0; i < shifts.all.count; i++)
        require(r, shifts.all.items[i] == 0, "zero point", "is not an integer");
    if (is_stepped) {
        numbers steps = read_numbers(r, entry, "per_block_int_scale");
        set_grid(r, block_scales(r, steps, scales, steps.all.count / HX_MAX(scales.all.count, 1)), (numbers){0}, 1, 0);
    } else {
        set_offset_grid(r, scales, read_numbers(r, entry, "offset"));
    }
}

/* Version 2.0 has LPBQ's scales in two members, and version 2.1 in an object. */
static numbers read_scales(reader *r, const hx_json *entry) {
    const hx_json *scale = hx_json_member(entry, "y_scale");
    const bool is_nested = hx_json_is(scale, HX_JSON_OBJECT);
    if (!is_nested && !hx_json_member(entry, "per_block_int_scale")) return read_numbers(r, entry, "y_scale");
    numbers steps = is_nested ? read_numbers(r, scale, "x") : read_numbers(r, entry, "per_block_int_scale");
    numbers units = is_nested ? read_numbers(r, scale, "x_scale") : read_numbers(r, entry, "per_channel_float_scale");
    require(r, !hx_json_member(scale, "x_zero_point") && !hx_json_member(scale, "block_size"), "y_scale",
            "has a zero point or blocks of its own, which is not supported");
    const int rank = steps.shape.rank;
    if (!require(r, rank > 0, "scales", "for blocks are not a list")) return steps;
    int axis = (r->encoding.axis + rank) % rank == 0 && rank > 1;
    if (hx_json_member(scale, "axis")) axis = (int)(read_int(r, scale, "axis", -rank, rank - 1) + rank) % rank;
    for (int i = 0; units.shape.rank == rank && i < rank; i++) axis = units.shape.dims[i] > 1 ? i : axis;
    require(r, units.all.count == 1 || (int64_t)units.all.count == steps.shape.dims[axis], "scales",
            "for channels and for blocks do not match");
    return r->status == HX_OK ? block_scales(r, steps, units, (size_t)hx_shape_span(&steps.shape, axis + 1, rank))
                              : steps;
}

static void read_version_2(reader *r, const hx_json *entry) {
    hx_aimet_encoding *e = &r->encoding;
    const char *dtype = hx_json_text(hx_json_member(entry, "output_dtype"));
    if (strcmp(dtype, "float16") == 0 || strcmp(dtype, "bfloat16") == 0 || strcmp(dtype, "float32") == 0) return;
    const bool is_unsigned = *dtype == 'u';
    char *end = NULL;
    long bits = strncmp(dtype + is_unsigned, "int", 3) == 0 ? strtol(dtype + is_unsigned + 3, &end, 10) : 0;
    if (!require(r, bits >= 2 && bits <= 32 && !*end, "output_dtype", "is not an integer of 2 to 32 bits")) return;
    e->bits = (int)bits;
    e->names_axis = hx_json_member(entry, "axis") != NULL;
    if (e->names_axis) e->axis = read_int(r, entry, "axis", -HX_MAX_RANK, HX_MAX_RANK - 1);
    if (hx_json_member(entry, "block_size")) e->block_size = read_int(r, entry, "block_size", 0, INT32_MAX);
    if (e->block_size && !e->names_axis) e->names_axis = true, e->axis = 1;
    numbers scales = read_scales(r, entry);
    numbers zero_points = hx_json_member(entry, "y_zero_point") ? read_numbers(r, entry, "y_zero_point") : (numbers){0};
    set_grid(r, scales, zero_points, 1, is_unsigned ? -ldexp(1, e->bits - 1) : 0);
}

/* The versions are told apart by their structure, since files that were edited by hand often lack the number. */
static void read_section(reader *r, const hx_json *section, hx_aimet_encodings *out) {
    const bool is_by_name = hx_json_is(section, HX_JSON_OBJECT);
    for (size_t i = 0; r->status == HX_OK && (is_by_name || hx_json_is(section, HX_JSON_ARRAY)) && i < section->count;
         i++) {
        const hx_json *entry = &section->items[i];
        r->encoding = (hx_aimet_encoding){is_by_name ? entry->key : hx_json_text(hx_json_member(entry, "name"))};
        if (is_by_name)
            read_channels(r, entry);
        else if (hx_json_member(entry, "output_dtype"))
            read_version_2(r, entry);
        else
            read_version_1(r, entry);
        has_memory(r, HX_PUSH(r->arena, out, r->encoding));
    }
}

hx_status hx_read_aimet(hx_arena *arena, const void *text, size_t size, hx_aimet_encodings *out, hx_error *error) {
    static const char *const sections[] = {"activation_encodings", "param_encodings", "encodings"};
    *out = (hx_aimet_encodings){0};
    size_t skipped = hx_byte_order_mark_length(text, size);
    const hx_json *root = NULL;
    HX_TRY(hx_json_parse(arena, size ? (const char *)text + skipped : "", size - skipped, &root, error));
    const char *version = hx_json_text(hx_json_member(root, "version"));
    if (*version && (*version < '0' || *version > '2' || version[1] != '.'))
        return hx_fail(error, HX_VERSION_SKEW, "its version is %s, and hexcast reads 0.6.1, 1.0.0 and 2.x", version);
    reader r = {arena, .error = error};
    for (size_t i = 0; i < HX_COUNT(sections); i++) read_section(&r, hx_json_member(root, sections[i]), out);
    if (r.status == HX_OK && !out->count)
        return hx_fail(error, HX_BAD_FILE, "it lists no encodings; give the .encodings file that AIMET exported");
    return r.status;
}
