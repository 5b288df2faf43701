/* A program, whose checksum is put right, and which is then loaded and run. The mutator changes one section and
 * writes its size anew. */
#include <string.h>

#include "hxp/batch_note.h"
#include "hxp/image_recipe.h"
#include "hxp/layout.h"
#include "hxp/reader.h"
#include "ir/batch.h"
#include "runtime/program.h"
#include "support/running.h"

static bool read_header(const uint8_t *data, size_t size, hx_file_header *header) {
    if (size < sizeof *header) return false;
    memcpy(header, data, sizeof *header);
    return header->structure_size <= size - sizeof *header;
}

/* What the commands ask of a program before they read data for it. */
static void read_notes(const hx_program *program) {
    const hx_module *module = &program->module;
    hx_arena arena = {.host = &program->host};
    hx_error error = {0};
    fuzz_succeeded(hx_image_recipe(module, NULL, HX_F32, &(hx_image_options){0}, &error), &error);
    for (size_t m = 0; m < module->methods.count; m++) {
        const hx_method *method = &module->methods.items[m];
        fuzz_succeeded(hx_method_batch(&arena, module, method, &(hx_batch){0}, &error), &error);
        fuzz_succeeded(hx_find_batch(&arena, method->graph, false, &(hx_batch){0}, &error), &error);
    }
    hx_arena_free(&arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const hx_host *host = fuzz_begin(4 << 20);
    uint8_t *copy = memcpy(hx_alloc(NULL, 1, size), data, size);
    hx_file_header header;
    size_t part_count = 0;
    for (size_t at = 0; read_header(data + at, size - at, &header); at += sizeof header + header.structure_size) {
        header.checksum = hx_structure_checksum(&header, data + at + sizeof header);
        memcpy(copy + at, &header, sizeof header);
        part_count++;
        if (!(header.flags & HX_FILE_HAS_NEXT_PART)) break;
    }
    /* QNN's contexts are for QNN to read. Without it, a program's CPU twin runs. */
    hx_load_options options = {sizeof options, host, .qnn_dir = "/dev/null", .soc = part_count > 1 ? "QCS8550" : NULL};
    hx_program *program;
    hx_error error = {0};
    if (fuzz_succeeded(hx_program_load_memory(copy, size, &options, &program, &error), &error)) {
        read_notes(program);
        fuzz_run_program(program, size);
    }
    hx_program_destroy(program);
    hx_free(NULL, copy);
    fuzz_end();
    return 0;
}

static void put_number(hx_buffer *out, uint64_t number) {
    for (; number >= 0x80; number >>= 7) hx_buffer_append(out, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    hx_buffer_append(out, &(uint8_t){(uint8_t)number}, 1);
}

/* Replaces one number with a near one or an extreme one. At times its equals change too, as an axis's length must. */
static void change_number(hx_buffer *out, const uint8_t *bytes, size_t size, uint64_t *random) {
    size_t start = fuzz_random(random, size);
    while (start > 0 && bytes[start - 1] >= 0x80) start--;
    uint64_t old = hx_read_number(&(hx_reader){bytes + start, bytes + size}, UINT64_MAX);
    uint64_t extreme = ((uint64_t)1 << fuzz_random(random, 64)) - fuzz_random(random, 3);
    uint64_t choices[] = {old + 1, old - 1, old + 2, old - 2, old * 2, 0, 1, fuzz_random(random, 128), extreme};
    uint64_t chosen = choices[fuzz_random(random, HX_COUNT(choices))];
    bool spreads = old > 2 && fuzz_random(random, 4) == 0;
    for (hx_reader r = {bytes, bytes + size}; r.next < r.end && hx_reader_ok(&r);) {
        const uint8_t *at = r.next;
        bool changes = hx_read_number(&r, UINT64_MAX) == old && (spreads || at == bytes + start);
        if (changes)
            put_number(out, chosen);
        else
            hx_buffer_append(out, at, (size_t)(r.next - at));
    }
}

static void put_section(hx_buffer *out, const uint8_t *bytes, size_t size, bool changes, uint64_t *random) {
    hx_buffer contents = {0};
    if (changes && size && fuzz_random(random, 4)) {
        change_number(&contents, bytes, size, random);
    } else {
        hx_buffer_append(&contents, bytes, size);
        hx_buffer_printf(&contents, "%16s", "");
        contents.size = changes ? LLVMFuzzerMutate((uint8_t *)contents.data, size, contents.size) : size;
    }
    put_number(out, contents.size);
    hx_buffer_append(out, contents.data, contents.size);
    hx_buffer_free(&contents);
}

/* Empty if the input has no sections to change. */
static hx_buffer change_section(const uint8_t *data, size_t size, uint64_t *random) {
    hx_file_header header;
    hx_buffer out = {0};
    if (!read_header(data, size, &header) || header.data_offset > size) return out;
    uint64_t chosen = fuzz_random(random, 4)   ? HX_SECTION_METHODS
                      : fuzz_random(random, 2) ? HX_SECTION_ENCODINGS
                                               : fuzz_random(random, HX_SECTION_END);
    hx_buffer_append(&out, &header, sizeof header);
    for (hx_reader r = {data + sizeof header, data + sizeof header + header.structure_size}; r.next < r.end;) {
        uint64_t id = hx_read_number(&r, UINT64_MAX), count = hx_read_number(&r, UINT64_MAX);
        size_t length = hx_read_count(&r);
        const uint8_t *contents = hx_read_bytes(&r, length);
        if (!contents) break;
        put_number(&out, id);
        put_number(&out, count);
        put_section(&out, contents, length, id == chosen, random);
    }
    size_t data_size = size - header.data_offset;
    header.structure_size = out.size - sizeof header;
    header.data_offset = hx_round_up(out.size, HX_ALIGNMENT);
    header.file_size = header.data_offset + data_size;
    hx_buffer_printf(&out, "%*s", (int)(header.data_offset - out.size), "");
    hx_buffer_append(&out, data + size - data_size, data_size);
    memcpy(out.data, &header, sizeof header);
    return out;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = (uint64_t)seed << 32;
    hx_buffer changed = fuzz_random(&random, 10) ? change_section(data, size, &random) : (hx_buffer){0};
    return fuzz_replace(data, size, capacity, &changed);
}
