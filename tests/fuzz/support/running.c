#include "support/running.h"

#include <stdio.h>

#include "hexcast/files.h"
#include "hexcast/train.h"
#include "hxp/program_file.h"
#include "passes/passes.h"
#include "reference/reference.h"
#include "runtime/program.h"
#include "verify/made_up.h"

enum { MOST_WORK = 1 << 22, MOST_BYTES = 4 << 20 };

/* A valid program may take any time, which is no fault of the runtime's. */
static double work_of(const hx_node *node) {
    double taps = node->op == HX_OP_FFT ? (double)node->attr.fft.length : 1; /* as for a prime length */
    if (node->op == HX_OP_ROI_ALIGN) taps += (double)node->attr.roi.samples + (double)hx_count(node->in[0]);
    bool pools = node->op == HX_OP_MAX_POOL || node->op == HX_OP_AVG_POOL || node->op == HX_OP_MAX_POOL_GRADIENT;
    for (int axis = 0; axis < hx_rank(node->out[0]) - 2 && pools; axis++)
        taps *= (double)node->attr.window.kernel[axis];
    return hx_node_macs(node) + taps * (double)hx_count(node->out[0]);
}

static bool is_quick(const hx_program *program) {
    double work = 0;
    for (size_t m = 0; m < hx_program_method_count(program); m++)
        for (size_t i = 0; i < program->methods[m].graph->node_count; i++)
            work += work_of(program->methods[m].graph->nodes[i]);
    return work < MOST_WORK;
}

/* Tame values are 0 to 2, which suit an index. Wild ones are any bits. */
static hx_input make_input(hx_arena *arena, const hx_tensor_info *tensor, bool wild, uint64_t *random) {
    uint8_t *data = hx_arena_alloc(arena, 1, tensor->bytes);
    for (size_t i = 0; data && i < HX_MIN(tensor->bytes, 4096); i++) {
        if (wild && tensor->dtype != HX_BOOL)
            data[i] = (uint8_t)fuzz_random(random, 256);
        else if (i < tensor->bytes / hx_dtype_size(tensor->dtype))
            hx_store_real(tensor->dtype, data, i, (double)fuzz_random(random, 3));
    }
    return (hx_input){data, tensor->bytes};
}

static void run_method(hx_session *session, size_t index, bool wild, uint64_t *random) {
    const hx_loaded_method *method = &session->program->methods[index];
    hx_arena arena = {.host = &session->program->host};
    hx_input *inputs = HX_NEW(&arena, hx_input, method->info.input_count);
    for (size_t i = 0; inputs && i < method->info.input_count; i++)
        inputs[i] = make_input(&arena, method->info.inputs[i], wild, random);
    hx_output *outputs = HX_NEW(&arena, hx_output, method->info.output_count);
    for (size_t i = 0; outputs && i < method->info.output_count; i++)
        outputs[i] = (hx_output){HX_NEW(&arena, char, method->info.outputs[i]->bytes), method->info.outputs[i]->bytes};
    hx_error error = {0};
    fuzz_succeeded(
        hx_session_run(session, index, inputs, method->info.input_count, outputs, method->info.output_count, &error),
        &error);
    hx_arena_free(&arena);
}

static void train(hx_session *session, uint64_t *random) {
    hx_trainer *trainer;
    hx_error error = {0};
    if (!fuzz_succeeded(hx_trainer_create(session, NULL, &trainer, &error), &error)) return;
    hx_arena arena = {.host = &session->program->host};
    size_t count = 0;
    while (hx_trainer_input(trainer, count)) count++;
    hx_input *batch = HX_NEW(&arena, hx_input, count);
    for (size_t i = 0; batch && i < count; i++)
        batch[i] = make_input(&arena, hx_trainer_input(trainer, i), false, random);
    if (batch && fuzz_succeeded(hx_trainer_backward(trainer, batch, count, 0, NULL, &error), &error))
        fuzz_succeeded(hx_trainer_step(trainer, NULL, &error), &error);
    hx_arena_free(&arena);
    hx_trainer_destroy(trainer);
}

void fuzz_run_program(hx_program *program, uint64_t seed) {
    hx_session *session;
    hx_session_options options = {sizeof options, .threads = 1};
    hx_error error = {0};
    if (!is_quick(program) || !fuzz_succeeded(hx_session_create(program, &options, &session, &error), &error)) return;
    train(session, &seed);
    for (size_t m = 0; m < hx_program_method_count(program); m++) {
        run_method(session, m, false, &seed);
        run_method(session, m, true, &seed);
        hx_session_reset_state(session);
    }
    hx_session_destroy(session);
}

static hx_status fold_if_quick(const hx_host *host, const hx_node *node, void *const *results, hx_error *error) {
    return work_of(node) < MOST_WORK ? hx_reference_fold(host, node, results, error) : hx_fail_memory(error);
}

static hx_status simplify_and_run(hx_module *module, hx_method *method, uint64_t seed, hx_error *error) {
    HX_TRY(hx_graph_verify(method->graph, error));
    HX_TRY(hx_simplify(&method->graph, error));
    method->name = "forward";
    hx_module view = *module;
    view.methods.items = method;
    view.methods.count = 1;
    hx_scratch *folder;
    HX_TRY(hx_scratch_create(NULL, NULL, &folder, error));
    char path[HX_MAX_PATH];
    (void)snprintf(path, sizeof path, "%s/model.hxp", hx_scratch_path(folder));
    hx_program *program = NULL;
    hx_load_options options = {sizeof options, .host = module->ir.arena.host};
    hx_status status = hx_module_save(&view, path, error);
    if (status == HX_OK) status = hx_program_load_file(path, &options, &program, error);
    hx_scratch_destroy(folder);
    HX_TRY(status);
    fuzz_run_program(program, seed);
    hx_program_destroy(program);
    return HX_OK;
}

void fuzz_run_model(const uint8_t *data, size_t size, const char *path, const hx_import_options *options) {
    const hx_host *host = fuzz_begin(MOST_BYTES);
    hx_module module = {.ir = {.arena.host = host, .fold = fold_if_quick}};
    hx_blob *file = hx_blob_borrow(host, data, size);
    hx_imported imported;
    hx_error error = {0};
    if (fuzz_succeeded(hx_import(&module.ir, file, path, options, &imported, &error), &error) &&
        (imported.sample || fuzz_succeeded(hx_make_up_sample(&imported, &error), &error)))
        fuzz_succeeded(simplify_and_run(&module, &imported.method, size, &error), &error);
    hx_imported_free(&imported);
    hx_module_free(&module);
    hx_blob_release(file);
    fuzz_end();
}
