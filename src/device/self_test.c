/* The self-test doubles a few bytes on the NPU. It is 8-bit, since not every chip has fp16. */
#include "data/dataset.h"
#include "device/device.h"
#include "formats/safetensors.h"
#include "hxp/program_file.h"
#include "ir/formulas.h"
#include "npu/partition/partitioner.h"

enum { COUNT = 8 };

static const float test_input[COUNT] = {0, 1, 2, 3, 5, 8, 13, 21};

static hx_status build_method(hx_module *module, hx_error *error) {
    static const float scale = 1;
    static const hx_quant bytes = {.storage = HX_U8, .bits = 8, .axis = -1, .scale_count = 1, .scales = &scale};
    hx_arena *arena = &module->ir.arena;
    hx_method method = {.name = "self_test", .input_tree = "", .output_tree = ""};
    method.outputs = hx_arena_copy(arena, &(hx_port){.name = "output_0"}, 1, sizeof(hx_port));
    if (!method.outputs || !HX_PUSH(arena, &module->methods, method)) return hx_fail_memory(error);

    hx_builder b;
    hx_builder_init(&b, &module->ir, error);
    hx_value *x = hx_encode(&b, hx_add_input(&b, "x", (hx_type){HX_F32, HX_SHAPE(1, COUNT)}), &bytes);
    hx_value *sum[HX_MAX_RESULTS] = {x};
    hx_emit_node(&b, &(hx_node_spec){HX_OP_ADD, (hx_value *[]){x, x}, 2, .quant = &bytes}, sum);
    hx_add_output(&b, hx_cast(&b, sum[0], HX_F32));
    return hx_builder_finish(&b, &module->methods.items[0].graph);
}

static hx_status write_program(const hx_device *device, const char *soc, hx_module *module, const char *path,
                               hx_error *error) {
    hx_partitioner partitioner;
    hx_warnings warnings = {.seen.arena = &module->ir.arena};
    hx_partitioner_options options = {{soc}, device->options.qnn_dir, .requires_npu = true};
    hx_status status = hx_partitioner_open(&partitioner, module, &options, &warnings, error);
    if (status == HX_OK) status = build_method(module, error);
    if (status == HX_OK) status = hx_partition_methods(&partitioner, error);
    hx_partitioner_close(&partitioner);
    return status == HX_OK ? hx_module_save(module, path, error) : status;
}

static hx_status write_input(const hx_host *host, const char *path, hx_error *error) {
    hx_saved_tensor tensor = {"x", {HX_F32, HX_SHAPE(1, COUNT)}};
    hx_output_file file;
    HX_TRY(hx_safetensors_begin(host, &file, path, &tensor, 1, error));
    hx_safetensors_append(&file, &tensor, test_input, sizeof test_input);
    return hx_output_commit(&file, error);
}

static hx_status check_output(const hx_host *host, const char *path, hx_error *error) {
    float output[COUNT];
    hx_tensor_info wanted = hx_type_info(&(hx_type){HX_F32, HX_SHAPE(1, COUNT)}, "output_0");
    hx_dataset_options options = {host, &hx_plain_formats, (const hx_tensor_info *[]){&wanted}, 1};
    hx_dataset *dataset;
    HX_TRY(hx_dataset_open(path, &options, &dataset, error));
    hx_samples samples = hx_dataset_samples(dataset);
    hx_status status = samples.read(samples.user, 0, (void *[]){output}, NULL, error);
    hx_dataset_close(dataset);
    for (int i = 0; status == HX_OK && i < COUNT; i++)
        if (output[i] != 2 * test_input[i])
            status = hx_fail(error, HX_QNN_ERROR, "the NPU computed 2 * %g as %g", test_input[i], output[i]);
    return status;
}

static hx_status run_test(hx_device *device, const char *soc, hx_module *module, hx_error *error) {
    const char *program, *input, *output;
    HX_TRY(hx_device_scratch_path(device, "program", &program, error));
    HX_TRY(hx_device_scratch_path(device, "input", &input, error));
    HX_TRY(hx_device_scratch_path(device, "output", &output, error));
    HX_TRY(write_program(device, soc, module, program, error));
    HX_TRY(write_input(device->arena.host, input, error));
    const hx_word words[] = {{"run"}, {program, HX_WORD_FILE, "program"}, {"--input"}, {input, HX_WORD_FILE, "input"},
                             {"-o"},  {output, HX_WORD_OUTPUT, "output"}};
    HX_TRY(hx_device_run(device, module, words, HX_COUNT(words), NULL, error));
    return check_output(device->arena.host, output, error);
}

hx_status hx_device_self_test(hx_device *device, const char *soc, hx_error *error) {
    hx_module module = {.ir.arena.host = device->arena.host};
    hx_status status = run_test(device, soc, &module, error);
    hx_module_free(&module);
    return status;
}
