#include "device/trial_program.h"

#include "base/sqnr.h"
#include "data/dataset.h"
#include "formats/safetensors.h"
#include "hxp/program_file.h"
#include "npu/partition/partitioner.h"
#include "npu/prepare/simulator.h"
#include "reference/reference.h"

/* The NPU rounds some sums the other way, and eight 8-bit layers add that up. A wrong result scores about 0 dB. */
#define LEAST_SQNR_DB 20.0

static hx_status partition(hx_trial_program *program, hx_partitioner *partitioner, const hx_trial_model *model,
                           hx_error *error) {
    HX_TRY(hx_build_trial_model(model, &program->module, error));
    if (model->is_float && !partitioner->has_fp16) program->obstacle = "this chip has no fp16";
    if (program->module.methods.count > 1 && !hx_may_share_weights(partitioner))
        program->obstacle = "it needs HTP V73 or later";
    if (program->obstacle) return HX_OK;

    HX_TRY(hx_partition_methods(partitioner, error));
    HX_TRY(hx_share_weights(partitioner, error));
    uint64_t cycles = partitioner->placements->partitions.items->prepared.cycles;
    if (cycles) program->estimated_ms = hx_estimate_ms(&partitioner->soc, cycles, 1);
    HX_TRY(hx_device_scratch_path(program->device, model->name, &program->path, error));
    program->module.omits_npu_weights = true;
    return hx_module_save(&program->module, program->path, error);
}

hx_status hx_trial_program_compile(hx_trial_program *program, hx_device *device, const hx_trial_model *model,
                                   const char *soc, hx_error *error) {
    *program = (hx_trial_program){device, .module.ir.arena.host = device->arena.host};
    HX_TRY(hx_progress(device->arena.host, "Compiling a trial model", 0, 0, error));
    hx_soc chip;
    HX_TRY(hx_soc_resolve(&(hx_soc){soc}, &chip, error));
    bool can_share = chip.htp_version >= HX_FIRST_HTP_TO_SHARE_WEIGHTS;
    char cache[HX_MAX_PATH];
    hx_partitioner partitioner;
    hx_warnings warnings = {.seen.arena = &program->module.ir.arena};
    hx_partitioner_options options = {{soc},
                                      device->options.qnn_dir,
                                      hx_cache_choose_folder(NULL, false, cache),
                                      .requires_npu = true,
                                      .weight_sharing = can_share ? HX_SHARING_ALWAYS : HX_SHARING_NEVER};
    hx_status status = hx_partitioner_open(&partitioner, &program->module, &options, &warnings, error);
    if (status == HX_OK) status = partition(program, &partitioner, model, error);
    hx_partitioner_close(&partitioner);
    return status;
}

void hx_trial_program_free(hx_trial_program *program) { hx_module_free(&program->module); }

static hx_status write_input(const hx_host *host, const char *path, const hx_value *input, const float *data,
                             hx_error *error) {
    hx_saved_tensor tensor = {input->name, input->type};
    hx_output_file file;
    HX_TRY(hx_safetensors_begin(host, &file, path, &tensor, 1, error));
    hx_safetensors_append(&file, &tensor, data, hx_bytes(input));
    return hx_output_commit(&file, error);
}

static hx_status read_output(const hx_host *host, const char *path, const hx_value *output, void *data,
                             hx_error *error) {
    hx_tensor_info wanted = hx_type_info(&output->type, "output_0");
    hx_dataset_options options = {host, &hx_plain_formats, (const hx_tensor_info *[]){&wanted}, 1};
    hx_dataset *dataset;
    HX_TRY(hx_dataset_open(path, &options, &dataset, error));
    hx_samples samples = hx_dataset_samples(dataset);
    hx_status status = samples.read(samples.user, 0, &data, NULL, error);
    hx_dataset_close(dataset);
    return status;
}

/* The files have bundle kinds of their own, so that they evict none of the user's from the device's cache. */
static hx_word program_word(const hx_trial_program *program) { return (hx_word){program->path, HX_WORD_FILE, "trial"}; }

static hx_status check_method(hx_trial_program *program, const hx_method *method, hx_error *error) {
    hx_device *device = program->device;
    hx_arena *arena = &program->module.ir.arena;
    const hx_value *x = method->graph->inputs[0], *y = method->graph->outputs[0];
    size_t input_count = hx_bytes(x) / sizeof(float), count = hx_bytes(y) / sizeof(float);
    float *input = HX_NEW(arena, float, input_count), *expected = HX_NEW(arena, float, count),
          *actual = HX_NEW(arena, float, count);
    if (!input || !expected || !actual) return hx_fail_memory(error);
    hx_make_trial_input(input, input_count);

    const char *input_path, *output_path;
    HX_TRY(hx_device_scratch_path(device, "input", &input_path, error));
    HX_TRY(hx_device_scratch_path(device, "output", &output_path, error));
    HX_TRY(write_input(arena->host, input_path, x, input, error));
    const hx_word words[] = {{"run"},      program_word(program),
                             {"--method"}, {method->name},
                             {"--input"},  {input_path, HX_WORD_FILE, "trial-input"},
                             {"-o"},       {output_path, HX_WORD_OUTPUT, "output"}};
    HX_TRY(hx_device_run(device, &program->module, words, HX_COUNT(words), NULL, error));
    HX_TRY(read_output(arena->host, output_path, y, actual, error));

    HX_TRY(hx_reference_run(method->graph, &(hx_reference_call){(const void *[]){input}, (void *[]){expected}}, error));
    hx_sqnr sqnr = {0};
    hx_sqnr_add(&sqnr, HX_F32, expected, actual, count);
    if (hx_sqnr_db(&sqnr) >= LEAST_SQNR_DB) return HX_OK;
    return hx_fail(error, HX_QNN_ERROR, "the NPU's result is wrong: its SQNR against the CPU's is %.1f dB",
                   hx_sqnr_db(&sqnr));
}

hx_status hx_trial_program_check(hx_trial_program *program, hx_error *error) {
    for (size_t i = 0; i < program->module.methods.count; i++)
        HX_TRY(check_method(program, &program->module.methods.items[i], error));
    return HX_OK;
}

static hx_status ask(hx_trial_program *program, const hx_word *words, size_t word_count, const hx_json **out_result,
                     hx_error *error) {
    hx_device *device = program->device;
    hx_buffer printed = {.host = device->arena.host};
    hx_status status = hx_device_run(device, &program->module, words, word_count, &printed, error);
    if (status == HX_OK)
        status = hx_json_parse(&device->arena, hx_buffer_text(&printed), printed.size, out_result, error);
    hx_buffer_free(&printed);
    return status;
}

hx_status hx_trial_program_read_chip(hx_trial_program *program, const hx_json **out_chip, hx_error *error) {
    const hx_word words[] = {{"doctor"}, {"--json"}};
    return ask(program, words, HX_COUNT(words), out_chip, error);
}

hx_status hx_trial_program_bench(hx_trial_program *program, const char *power, const hx_json **out_result,
                                 hx_error *error) {
    const hx_word words[] = {{"bench"}, program_word(program), {"--json"}, {"--runs=20"}, {"--power"}, {power}};
    return ask(program, words, HX_COUNT(words) - (power ? 0 : 2), out_result, error);
}
