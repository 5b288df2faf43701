/* The .hxp format and the runtime's C API. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "hxp/layout.h"
#include "hxp/program_file.h"
#include "runtime/program.h"
#include "support/allocator.h"
#include "support/support.h"

enum { WIDTH = 40 };

/* total += linear(x), through an 8-bit tensor. Gives the old total, and x doubled in place. */
static void add_method(test_context *t, hx_module *module, const char *name, hx_blob *weights) {
    static const hx_source source = {"linear", "aten.linear.default", "head", "model.py:3: self.head(x)"};
    static const float scale = 0.125f;
    static const hx_quant quant = {HX_U8, 8, -1, 0, 128, 1, &scale};
    static hx_port ports[] = {{"output_0", "total"}, {"x", NULL, HX_TENSOR_UPDATED_INPUT}};
    hx_builder builder, *b = &builder;
    hx_builder_init(b, &module->ir, &t->error);
    hx_type row = {HX_F32, HX_SHAPE(WIDTH)};
    hx_value *x = hx_add_input(b, "x", row),
             *total = hx_add_variable(b, HX_STATE, "total", row, weights->data, weights);
    hx_value *weight =
        hx_add_constant(b, "head.weight", (hx_type){HX_F32, HX_SHAPE(WIDTH, WIDTH)}, weights->data, weights);
    hx_set_source(b, &source);
    hx_value *product = hx_linear(b, x, weight, NULL);
    hx_add_origin(b, hx_transpose(b, hx_reshape(b, product, HX_SHAPE(5, 8)), 0, 1), &source, 0);
    hx_set_update(b, total, hx_add(b, total, hx_encode(b, product, &quant)));
    hx_add_output(b, total);
    hx_add_output(b, hx_add(b, x, x));
    hx_method method = {name, NULL, ports, "inputs", "outputs", 1234};
    EXPECT_OK(t, hx_builder_finish(b, &method.graph));
    assert_true(HX_PUSH(&module->ir.arena, &module->methods, method));
}

static hx_blob *write_module(test_context *t, const hx_module *module) {
    char path[] = "program-XXXXXX";
    close(mkstemp(path));
    hx_output_file file;
    hx_blob *written;
    EXPECT_OK(t, hx_output_open(&file, path, &t->error));
    EXPECT_OK(t, hx_module_write(module, &file, &t->error));
    EXPECT_OK(t, hx_output_commit(&file, &t->error));
    EXPECT_OK(t, hx_blob_map_file(NULL, path, &written, &t->error));
    unlink(path);
    return written;
}

static hx_blob *make_program(test_context *t) {
    hx_type type = {HX_F32, HX_SHAPE(WIDTH, WIDTH)};
    hx_blob *weights = hx_blob_borrow(NULL, test_random_data(t, &type), hx_type_bytes(&type));
    hx_module module = {0};
    add_method(t, &module, "first", weights);
    add_method(t, &module, "second", weights);
    hx_blob *file = write_module(t, &module);
    hx_blob_release(weights);
    hx_module_free(&module);
    return file;
}

static hx_status run_once(hx_session *session, size_t method, float *x, float *total, hx_error *error) {
    hx_output outputs[] = {{total, sizeof(float[WIDTH])}, {x, sizeof(float[WIDTH])}};
    return hx_session_run(session, method, &(hx_input){x, sizeof(float[WIDTH])}, 1, outputs, 2, error);
}

GRAPH_TEST(a_file_gives_back_what_was_written_and_holds_weights_once) {
    hx_builder_discard(b);
    hx_blob *file = make_program(t);
    assert_true(file->size < sizeof(float[WIDTH][WIDTH]) + 1024);
    hx_module module = {0};
    EXPECT_OK(t, hx_module_read(file, true, &module, &t->error));
    const hx_method *method = &module.methods.items[1];
    assert_string_equal(method->outputs[0].alias, "total");
    assert_int_equal(method->source_hash, 1234);
    const hx_origin *origin = method->graph->nodes[0]->out[0]->origins;
    assert_string_equal(origin->source->module, "head");
    assert_true(origin->steps->kind == HX_STEP_RESHAPE && origin->steps->next->axes[0] == 1);

    hx_blob *again = write_module(t, &module);
    assert_int_equal(again->size, file->size);
    assert_memory_equal(again->data, file->data, file->size);
    hx_module_free(&module);
    hx_blob_release(file);
    hx_blob_release(again);
}

GRAPH_TEST(methods_share_state_and_sessions_do_not) {
    hx_builder_discard(b);
    hx_blob *file = make_program(t);
    char *unaligned = (char *)hx_arena_alloc(&t->ir.arena, 1, file->size + 1) + 1;
    memcpy(unaligned, file->data, file->size);
    hx_program *program;
    hx_session *session, *other;
    EXPECT_OK(t, hx_program_load_memory(unaligned, file->size, NULL, &program, &t->error));
    EXPECT_OK(t, hx_session_create(program, NULL, &session, &t->error));
    EXPECT_OK(t, hx_session_create(program, NULL, &other, &t->error));
    assert_int_equal(hx_program_variable_count(program), 1);

    float x[WIDTH] = {1}, saved[WIDTH], after_one[WIDTH], total[WIDTH];
    EXPECT_OK(t, run_once(session, 0, x, saved, &t->error));
    assert_true(x[0] == 2);
    EXPECT_OK(t, hx_session_get_variable(session, "total", after_one, sizeof after_one, &t->error));
    assert_memory_not_equal(saved, after_one, sizeof saved);
    EXPECT_OK(t, run_once(session, 1, x, total, &t->error));
    assert_memory_equal(total, after_one, sizeof total);
    EXPECT_OK(t, run_once(other, 1, x, total, &t->error));
    assert_memory_equal(total, saved, sizeof total);
    hx_session_reset_state(session);
    EXPECT_OK(t, run_once(session, 1, x, total, &t->error));
    assert_memory_equal(total, saved, sizeof total);
    EXPECT_OK(t, hx_session_set_variable(session, "total", after_one, sizeof after_one, &t->error));
    EXPECT_OK(t, run_once(session, 0, x, total, &t->error));
    assert_memory_equal(total, after_one, sizeof total);

    size_t method;
    EXPECT_OK(t, run_once(session, 0, x, NULL, &t->error));
    assert_int_equal(run_once(session, 0, x, x, &t->error), HX_BAD_ARGUMENT);
    assert_int_equal(run_once(session, 2, x, total, &t->error), HX_BAD_ARGUMENT);
    assert_int_equal(hx_session_set_variable(session, "total", x, 4, &t->error), HX_BAD_INPUT);
    assert_int_equal(hx_session_get_variable(session, "sum", x, sizeof x, &t->error), HX_BAD_ARGUMENT);
    assert_int_equal(hx_program_find_method(program, "third", &method, &t->error), HX_BAD_ARGUMENT);
    assert_non_null(strstr(t->error.message, "first, second"));
    hx_session_destroy(session);
    hx_session_destroy(other);
    hx_program_destroy(program);
    hx_blob_release(file);
}

static hx_status load_and_run(const void *data, size_t size, const hx_load_options *options, hx_error *error) {
    hx_program *program;
    hx_session *session = NULL;
    HX_TRY(hx_program_load_memory(data, size, options, &program, error));
    hx_status status =
        hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), 2}, &session, error);
    float x[WIDTH] = {0}, total[WIDTH];
    if (status == HX_OK) status = run_once(session, 0, x, total, error);
    hx_session_destroy(session);
    hx_program_destroy(program);
    return status;
}

GRAPH_TEST(damage_is_refused_or_harmless) {
    hx_builder_discard(b);
    hx_blob *file = make_program(t);
    unsigned char *copy = hx_arena_copy(&t->ir.arena, file->data, 1, file->size);
    hx_file_header *header = (hx_file_header *)copy;
    size_t structure_end = sizeof *header + header->structure_size;
    for (size_t size = 0; size < file->size; size += size < 64 ? 1 : 61)
        assert_int_equal(load_and_run(copy, size, NULL, &t->error), HX_BAD_FILE);

    size_t malformed = 0;
    for (size_t i = 0; i < structure_end; i++) {
        copy[i] ^= (unsigned char)(1 << test_random_int(t, 0, 7));
        assert_int_not_equal(load_and_run(copy, file->size, NULL, &t->error), HX_OK);
        if (i >= sizeof *header) { /* as a faulty writer might leave it */
            header->checksum = hx_structure_checksum(header, header + 1);
            malformed += load_and_run(copy, file->size, NULL, &t->error) == HX_BAD_FILE;
        }
        memcpy(copy, file->data, structure_end);
    }
    assert_true(malformed > header->structure_size / 4);

    hx_module module = {.ir.arena.host = file->host};
    EXPECT_OK(t, hx_module_read(file, true, &module, &t->error));
    for (size_t i = 0; i < module.stored_blobs.count; i++) {
        const hx_stored_blob *blob = &module.stored_blobs.items[i];
        size_t last = (size_t)((const char *)blob->data - (const char *)file->data) + blob->size - 1;
        copy[last] ^= 1;
        assert_int_equal(load_and_run(copy, file->size, NULL, &t->error), HX_BAD_FILE);
        copy[last] ^= 1;
    }
    hx_module_free(&module);
    copy[file->size - 1] ^= 1;
    hx_load_options unchecked = {sizeof unchecked, .skip_data_check = true};
    EXPECT_OK(t, load_and_run(copy, file->size, &unchecked, &t->error));
    header->version++;
    assert_int_equal(load_and_run(copy, file->size, NULL, &t->error), HX_VERSION_SKEW);
    hx_blob_release(file);
}

GRAPH_TEST(each_allocation_may_fail_and_running_makes_none) {
    hx_builder_discard(b);
    hx_blob *file = make_program(t);
    test_allocator allocator;
    hx_host host = test_counting_host(&allocator);
    hx_load_options options = {sizeof options, &host};
    hx_status status = HX_NO_MEMORY;
    for (size_t failing = 1; status != HX_OK; failing++) {
        allocator = (test_allocator){.failing = failing};
        status = load_and_run(file->data, file->size, &options, &t->error);
        assert_int_equal(status, allocator.made < failing ? HX_OK : HX_NO_MEMORY);
        assert_int_equal(allocator.alive, 0);
    }

    hx_program *program;
    hx_session *session;
    allocator = (test_allocator){0};
    EXPECT_OK(t, hx_program_load_memory(file->data, file->size, &options, &program, &t->error));
    EXPECT_OK(t, hx_session_create(program, NULL, &session, &t->error));
    size_t before = allocator.made;
    float x[WIDTH] = {0};
    EXPECT_OK(t, run_once(session, 0, x, NULL, &t->error));
    assert_int_equal(allocator.made, before);
    hx_session_destroy(session);
    hx_program_destroy(program);
    hx_blob_release(file);
}

enum { ROWS = 6, COLUMNS = 96, BLOCK = 16, BLOCKS = ROWS * COLUMNS / BLOCK, HISTORY = 80000 };

/* A method that picks rows of a 4-bit weight, and counts its calls in state that starts as zeros. */
static void add_4_bit_method(test_context *t, hx_module *module, const hx_quant *quant, const int8_t *levels) {
    static hx_port ports[] = {{"output_0"}};
    hx_builder builder, *b = &builder;
    hx_builder_init(b, &module->ir, &t->error);
    hx_value *rows = hx_add_input(b, "rows", (hx_type){HX_I32, HX_SHAPE(ROWS)});
    hx_value *weight = hx_add_constant(b, "weight", (hx_type){HX_I8, HX_SHAPE(ROWS, COLUMNS), quant}, levels, NULL);
    hx_value *count = hx_add_variable(b, HX_STATE, "count", (hx_type){HX_F32, HX_SHAPE(HISTORY)}, NULL, NULL);
    hx_set_update(b, count, hx_binary_number(b, HX_OP_ADD, count, 1));
    hx_add_output(b, hx_gather(b, weight, rows, 0));
    hx_method method = {"forward", NULL, ports};
    EXPECT_OK(t, hx_builder_finish(b, &method.graph));
    assert_true(HX_PUSH(&module->ir.arena, &module->methods, method));
}

static void expect_count(test_context *t, hx_session *session, float expected) {
    float *count = HX_NEW(&t->ir.arena, float, HISTORY);
    EXPECT_OK(t, hx_session_get_variable(session, "count", count, sizeof(float[HISTORY]), &t->error));
    for (int i = 0; i < HISTORY; i++) assert_true(count[i] == expected);
}

/* Picks all the rows, last first. */
static hx_status pick_rows(hx_session *session, float rows[ROWS][COLUMNS], hx_error *error) {
    int32_t indices[ROWS] = {5, 4, 3, 2, 1, 0};
    return hx_session_run(session, 0, &(hx_input){indices, sizeof indices}, 1,
                          &(hx_output){rows, sizeof(float[ROWS][COLUMNS])}, 1, error);
}

/* Flips each bit of the structure in turn, as a faulty writer might, and runs whatever still loads. */
static void damage_structure(test_context *t, const hx_blob *file) {
    unsigned char *copy = hx_arena_copy(&t->ir.arena, file->data, 1, file->size);
    hx_file_header *header = (hx_file_header *)copy;
    size_t refused = 0;
    for (size_t bit = 0; bit < 8 * header->structure_size; bit++) {
        unsigned char *byte = copy + sizeof *header + bit / 8, mask = (unsigned char)(1 << bit % 8);
        *byte ^= mask;
        header->checksum = hx_structure_checksum(header, header + 1);
        hx_program *program;
        hx_session *session = NULL;
        float rows[ROWS][COLUMNS];
        refused += hx_program_load_memory(copy, file->size, NULL, &program, &t->error) == HX_BAD_FILE;
        if (program &&
            hx_session_create(program, &(hx_session_options){sizeof(hx_session_options), 1}, &session, NULL) == HX_OK)
            (void)pick_rows(session, rows, NULL);
        hx_session_destroy(session);
        hx_program_destroy(program);
        *byte ^= mask;
    }
    assert_true(refused > 2 * header->structure_size);
}

static void check_compact_program(test_context *t, bool scales_are_multiples) {
    float scales[BLOCKS], expected[ROWS][COLUMNS], actual[ROWS][COLUMNS];
    int8_t levels[ROWS * COLUMNS], part[ROWS * COLUMNS];
    for (int i = 0; i < BLOCKS; i++)
        scales[i] = 0.013f * (float)(16 - i % (COLUMNS / BLOCK) * 3) + (scales_are_multiples ? 0 : 1e-4f);
    for (int i = 0; i < ROWS * COLUMNS; i++) levels[i] = (int8_t)((i * 7 + i / 16) % 16 - 8);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        expected[ROWS - 1 - i / COLUMNS][i % COLUMNS] = (float)levels[i] * scales[i / BLOCK];
    hx_module module = {0};
    add_4_bit_method(t, &module, &(hx_quant){HX_I8, 4, 0, BLOCK, 0, BLOCKS, scales}, levels);
    hx_blob *file = write_module(t, &module);
    hx_module_free(&module);
    assert_true(file->size < 1024);
    if (scales_are_multiples) damage_structure(t, file);

    hx_program *program;
    hx_session *session;
    EXPECT_OK(t, hx_program_load_memory(file->data, file->size, NULL, &program, &t->error));
    const hx_value *weight = program->module.methods.items->graph->nodes[1]->in[0];
    assert_true(weight->type.quant->is_packed);
    assert_int_equal(weight->type.quant->multipliers != NULL, scales_are_multiples);
    for (size_t first = 0; first < 3; first++) {
        for (size_t count = 0; count < 70; count++) {
            hx_read_levels(&weight->type, weight->data, first, count, part);
            assert_memory_equal(part, levels + first, count);
        }
    }
    hx_blob *again = write_module(t, &program->module);
    assert_int_equal(again->size, file->size);
    assert_memory_equal(again->data, file->data, file->size);

    EXPECT_OK(t, hx_session_create(program, NULL, &session, &t->error));
    EXPECT_OK(t, pick_rows(session, actual, &t->error));
    assert_memory_equal(actual, expected, sizeof expected);
    expect_count(t, session, 1);
    hx_session_reset_state(session);
    expect_count(t, session, 0);
    hx_session_destroy(session);
    hx_program_destroy(program);
    hx_blob_release(again);
    hx_blob_release(file);
}

GRAPH_TEST(packed_weights_and_omitted_zeros_keep_their_numbers) {
    hx_builder_discard(b);
    check_compact_program(t, true);
    check_compact_program(t, false);
}

GRAPH_TEST(an_attachment_comes_back_by_its_name) {
    hx_builder_discard(b);
    hx_blob *plain = make_program(t), *text = hx_blob_borrow(NULL, "a\0b", 3);
    hx_module module = {0};
    EXPECT_OK(t, hx_module_read(plain, true, &module, &t->error));
    EXPECT_OK(t, hx_module_attach(&module, "words", text, &t->error));
    assert_int_equal(hx_module_attach(&module, "words", text, &t->error), HX_BAD_ARGUMENT);
    hx_blob *file = write_module(t, &module);
    hx_module_free(&module);

    hx_program *program;
    size_t bytes;
    EXPECT_OK(t, hx_program_load_memory(file->data, file->size, NULL, &program, &t->error));
    assert_memory_equal(hx_program_attachment(program, "words", &bytes), text->data, 3);
    assert_int_equal(bytes, 3);
    assert_null(hx_program_attachment(program, "word", &bytes));
    hx_program_destroy(program);
    hx_blob_release(file);
    hx_blob_release(text);
    hx_blob_release(plain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_gives_back_what_was_written_and_holds_weights_once),
        cmocka_unit_test(methods_share_state_and_sessions_do_not),
        cmocka_unit_test(packed_weights_and_omitted_zeros_keep_their_numbers),
        cmocka_unit_test(an_attachment_comes_back_by_its_name),
        cmocka_unit_test(damage_is_refused_or_harmless),
        cmocka_unit_test(each_allocation_may_fail_and_running_makes_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
