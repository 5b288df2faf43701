#include "tools/cli/estimate.h"

#include <string.h>

#include "formats/json_tree.h"
#include "hxp/program_file.h"
#include "runtime/program.h"

static int64_t cycles_of(const hx_json *entry) {
    return HX_MAX(hx_json_int(hx_json_member(entry, "estimated_cycles")), 0);
}

hx_status cli_read_estimate(hx_arena *arena, const cli_model *model, cli_estimate *out, hx_error *error) {
    const char *note = hx_module_note(&model->program->module, HX_REPORT_NOTE), *name = model->selected.method->name;
    if (!note || hx_program_engine(model->program) == HX_ENGINE_CPU) return HX_OK;
    const hx_json *report;
    HX_TRY(hx_json_parse(arena, note, strlen(note), &report, error));
    const hx_json *methods = hx_json_member(report, "methods"), *partitions = hx_json_member(report, "partitions");
    for (size_t i = 0; i < hx_json_length(methods); i++) {
        const hx_json *method = hx_json_item(methods, i);
        if (!hx_json_member_is(method, "name", name)) continue;
        *out = (cli_estimate){cycles_of(method), hx_json_real(hx_json_member(method, "estimated_ms")),
                              hx_json_text(hx_json_member(report, "soc")),
                              hx_json_text(hx_json_member(method, "simulated_soc"))};
    }
    for (size_t i = 0; i < hx_json_length(partitions); i++) {
        const hx_json *partition = hx_json_item(partitions, i);
        if (hx_json_member_is(partition, "method", name) &&
            !HX_PUSH(arena, &out->partition_cycles, cycles_of(partition)))
            return hx_fail_memory(error);
    }
    return HX_OK;
}
