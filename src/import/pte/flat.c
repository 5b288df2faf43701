#include "import/pte/flat.h"

enum { MOST_READINGS = 4, VTABLE_ENTRY_WIDTH = 2, VTABLE_HEADER_WIDTH = 4 };

static bool holds(hx_flat_reader *reader, uint64_t at, uint64_t bytes) {
    reader->damaged |= at > reader->bytes.size || bytes > reader->bytes.size - at;
    return !reader->damaged;
}

static uint64_t load(hx_flat_reader *reader, uint64_t at, size_t width) {
    return holds(reader, at, width) ? hx_little_endian(reader->bytes.data + at, width) : 0;
}

static uint64_t follow(hx_flat_reader *reader, uint64_t at) {
    uint64_t distance = load(reader, at, HX_FLAT_OFFSET_WIDTH);
    reader->damaged |= distance == 0;
    return holds(reader, at + distance, HX_FLAT_OFFSET_WIDTH) ? at + distance : 0;
}

hx_flat_table hx_flat_open(hx_flat_reader *reader, hx_span bytes) {
    *reader = (hx_flat_reader){bytes, MOST_READINGS * (uint64_t)bytes.size};
    return (hx_flat_table){reader, follow(reader, 0)};
}

/* The field's offset in the buffer, or 0 if the field is absent. */
static uint64_t find_field(hx_flat_table table, int slot) {
    if (!table.at) return 0;
    uint64_t vtable = table.at - (uint64_t)(int64_t)(int32_t)load(table.reader, table.at, HX_FLAT_OFFSET_WIDTH);
    uint64_t entry = VTABLE_HEADER_WIDTH + VTABLE_ENTRY_WIDTH * (uint64_t)slot;
    if (entry + VTABLE_ENTRY_WIDTH > load(table.reader, vtable, VTABLE_ENTRY_WIDTH)) return 0;
    uint64_t offset = load(table.reader, vtable + entry, VTABLE_ENTRY_WIDTH);
    return offset ? table.at + offset : 0;
}

uint64_t hx_flat_number(hx_flat_table table, int slot, size_t width) {
    uint64_t at = find_field(table, slot);
    return at ? load(table.reader, at, width) : 0;
}

hx_flat_table hx_flat_child(hx_flat_table table, int slot) {
    uint64_t at = find_field(table, slot);
    return (hx_flat_table){table.reader, at ? follow(table.reader, at) : 0};
}

static hx_flat_vector find_vector(hx_flat_table table, int slot, size_t width) {
    uint64_t at = hx_flat_child(table, slot).at, count = at ? load(table.reader, at, HX_FLAT_OFFSET_WIDTH) : 0;
    if (!at || !holds(table.reader, at + HX_FLAT_OFFSET_WIDTH, count * width))
        return (hx_flat_vector){table.reader, 0, 0, width};
    return (hx_flat_vector){table.reader, at + HX_FLAT_OFFSET_WIDTH, (size_t)count, width};
}

hx_flat_vector hx_flat_numbers(hx_flat_table table, int slot, size_t width) {
    hx_flat_vector vector = find_vector(table, slot, width);
    table.reader->damaged |= vector.count * width > table.reader->allowance;
    if (table.reader->damaged) vector.count = 0;
    table.reader->allowance -= vector.count * width;
    return vector;
}

hx_flat_vector hx_flat_children(hx_flat_table table, int slot) {
    return hx_flat_numbers(table, slot, HX_FLAT_OFFSET_WIDTH);
}

hx_span hx_flat_bytes(hx_flat_table table, int slot) {
    hx_flat_vector vector = find_vector(table, slot, 1);
    return (hx_span){table.reader->bytes.data + vector.at, vector.count, table.reader->bytes.blob};
}

const char *hx_flat_text(hx_flat_table table, int slot, hx_arena *arena) {
    hx_flat_vector vector = hx_flat_numbers(table, slot, 1);
    return vector.count ? hx_arena_text(arena, (const char *)table.reader->bytes.data + vector.at, vector.count) : "";
}

uint64_t hx_flat_number_at(hx_flat_vector vector, uint64_t index) {
    vector.reader->damaged |= index >= vector.count;
    return load(vector.reader, vector.at + index * vector.width, vector.width);
}

hx_flat_table hx_flat_child_at(hx_flat_vector vector, uint64_t index) {
    vector.reader->damaged |= index >= vector.count;
    return (hx_flat_table){vector.reader, follow(vector.reader, vector.at + index * vector.width)};
}
