#include "device/remote.h"

#include "data/export.h"
#include "device/custom_ops.h"
#include "hxp/program_file.h"
#include "runtime/program.h"

/* Writes a program that holds only this method. Its outputs lose their flags, so that `run` writes each of them in
 * full, and the notes that describe them go too. The CPU fallback (--cpu-twin) is left out, because using it would
 * measure the CPU instead of the NPU. */
static hx_status write_program(hx_arena *arena, const hx_module *module, size_t index, const char *path,
                               hx_error *error) {
    hx_method method = module->methods.items[index];
    method.outputs = HX_NEW(arena, hx_port, method.graph->output_count);
    for (size_t i = 0; method.outputs && i < method.graph->output_count; i++)
        if (!(method.outputs[i].name = hx_arena_printf(arena, "output_%zu", i))) return hx_fail_memory(error);
    method.guards = NULL;
    hx_module sent = *module;
    sent.methods.items = &method;
    sent.methods.count = 1;
    sent.cpu_twin = false;
    sent.omits_npu_weights = true;
    sent.notes.count = sent.attachments.count = 0;
    return method.outputs ? hx_module_save(&sent, path, error) : hx_fail_memory(error);
}

/* Replaces the last run's samples. If they are the same, the device has them already, and they are not pushed again. */
static hx_status stage_inputs(hx_device *device, hx_arena *arena, const hx_method *method, const hx_samples *samples,
                              const char **out_folder, hx_error *error) {
    hx_method_info info;
    HX_TRY(hx_describe_method(arena, method, &info, error));
    HX_TRY(hx_device_scratch_folder(device, "input", out_folder, error));
    return hx_samples_export(arena->host, samples, &info, *out_folder, error);
}

static hx_status run_in(hx_arena *arena, hx_device_remote *r, const hx_module *module, size_t index,
                        const hx_samples *samples, hx_tensor_file *out_results, hx_error *error) {
    const hx_method *method = &module->methods.items[index];
    const char *program, *results, *inputs = NULL;
    HX_TRY(hx_device_scratch_path(r->device, "program", &program, error));
    HX_TRY(hx_device_scratch_path(r->device, "results", &results, error));
    HX_TRY(write_program(arena, module, index, program, error));
    bool has_inputs = method->graph->input_count > 0;
    if (has_inputs) HX_TRY(stage_inputs(r->device, arena, method, samples, &inputs, error));

    /* The program has its own bundle kind, so that the many tapped programs do not evict the user's programs from the
     * device's cache. */
    const hx_word command[] = {{"run"},     {program, HX_WORD_FILE, "compared"},
                               {"-o"},      {results, HX_WORD_OUTPUT, "output"},
                               {"--input"}, {inputs, HX_WORD_FOLDER, "input"}};
    size_t own_count = HX_COUNT(command) - (has_inputs ? 0 : 2), count = own_count + r->flags.count;
    hx_word *words = HX_NEW(arena, hx_word, count);
    if (!words) return hx_fail_memory(error);
    for (size_t i = 0; i < count; i++) words[i] = i < own_count ? command[i] : r->flags.items[i - own_count];
    hx_module needs = *module;
    needs.cpu_twin = false;
    HX_TRY(hx_device_run(r->device, &needs, words, count, NULL, error));
    return hx_tensor_file_open(arena->host, &hx_plain_formats, results, out_results, error);
}

static hx_status run(void *user, const hx_module *module, size_t method, const hx_samples *samples,
                     hx_tensor_file *out_results, hx_error *error) {
    hx_device_remote *r = user;
    hx_arena arena = {.host = r->device->arena.host};
    hx_status status = run_in(&arena, r, module, method, samples, out_results, error);
    hx_arena_free(&arena);
    return status;
}

hx_status hx_device_remote_init(hx_device_remote *remote, hx_device *device, const hx_custom_ops *custom_ops,
                                int threads, hx_error *error) {
    hx_engine engine = hx_device_emulates(device) ? HX_ENGINE_EMULATOR : HX_ENGINE_DEVICE;
    *remote = (hx_device_remote){{remote, engine, run}, device};
    hx_word flag = {hx_arena_printf(&device->arena, "--threads=%d", threads)};
    if (threads && (!flag.text || !HX_PUSH(&device->arena, &remote->flags, flag))) return hx_fail_memory(error);
    return hx_add_custom_op_words(device, custom_ops, &remote->flags, error);
}
