#include "npu/choices/choices.h"
#include "compiler/report/report.h"

void hx_report_choices(const hx_choices *choices, json_object *report) {
    json_object *entries = hx_json_array(report, "lowering");
    for (hx_choice choice = 0; choice < HX_CHOICE_COUNT; choice++) {
        if (!choices->ruled[choice]) continue;
        const hx_choice_info *info = hx_choice_info_of(choice);
        json_object *entry = hx_json_push(entries, json_object_new_object());
        hx_json_put_text(entry, "name", info->name);
        hx_json_put_text(entry, "selected",
                         choices->selected.is_set[choice] ? info->values[choices->selected.values[choice]] : NULL);
        for (int value = 0; info->values[value]; value++) {
            hx_json_push(hx_json_array(entry, "values"), json_object_new_string(info->values[value]));
            if (choices->ruled[choice] >> value & 1)
                hx_json_push(hx_json_array(entry, "by_rule"), json_object_new_string(info->values[value]));
        }
        hx_json_put_bool(entry, "costs_accuracy", info->costs_accuracy);
    }
}
