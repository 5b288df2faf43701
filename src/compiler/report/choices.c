#include "npu/choices/choices.h"
#include "compiler/report/report.h"

/* Adds the selected choices to "config", beside any that --precision auto has put there. */
static void put_config(hx_arena *arena, const hx_selection *selected, json_object *report) {
    json_object *config = json_object_object_get(report, "config");
    json_object *texts =
        hx_json_array(config ? config : hx_json_put(report, "config", json_object_new_object()), "lowering");
    for (hx_choice choice = 0; choice < HX_CHOICE_COUNT; choice++) {
        if (!selected->is_set[choice]) continue;
        const char *text = hx_choice_text(arena, choice, selected->values[choice]);
        hx_json_push(texts, text ? json_object_new_string(text) : NULL);
    }
}

void hx_report_choices(hx_arena *arena, const hx_choices *choices, json_object *report) {
    put_config(arena, &choices->selected, report);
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

void hx_report_tuning(const hx_tune_findings *found, json_object *report) {
    json_object *entry = hx_json_put(report, "tuning", json_object_new_object());
    hx_json_put_int(entry, "tried", (int64_t)found->tried);
    hx_json_put_real(entry, "speedup", found->default_cycles / found->best_cycles);
    hx_json_put_bool(entry, "complete", found->is_complete);
}
