#include "data/variables.h"

#include <inttypes.h>
#include <stdio.h>

#include "formats/formats.h"
#include "hexcast/files.h"
#include "runtime/program.h"

void hx_tensor_list_add(hx_tensor_list *list, const char *name, hx_type type, void *data) {
    list->out_of_memory |= !HX_PUSH(&list->arena, &list->tensors, (hx_saved_tensor){name, type}) ||
                           !HX_PUSH(&list->arena, &list->data, data);
}

void hx_tensor_list_add_variables(hx_tensor_list *list, const hx_session *session, uint32_t skipped_flags) {
    const hx_tensor_info *variable;
    for (size_t i = 0; (variable = hx_program_variable(session->program, i)); i++)
        if (!(variable->flags & skipped_flags))
            hx_tensor_list_add(list, variable->name, hx_info_type(variable), session->variables[i]);
}

hx_status hx_tensor_list_save(hx_tensor_list *list, const char *path, hx_output_options options, hx_output_file *file,
                              hx_error *error) {
    if (list->out_of_memory) return hx_fail_memory(error);
    hx_saved_tensor *tensors = list->tensors.items;
    size_t count = list->tensors.count;
    uint64_t sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += hx_tensor_checksum(tensors[i].name, &tensors[i].type, list->data.items[i]);
    char checksum[2 * sizeof sum + 1];
    (void)snprintf(checksum, sizeof checksum, "%016" PRIx64, sum);

    HX_TRY(hx_output_open_with(file, path, options, error));
    HX_TRY(hx_safetensors_write_header(list->arena.host, file, tensors, count, (hx_metadata){checksum, list->classes},
                                       error));
    for (size_t i = 0; i < count; i++)
        hx_safetensors_append(file, &tensors[i], list->data.items[i], hx_type_bytes(&tensors[i].type));
    return hx_output_commit(file, error);
}

hx_status hx_session_save_variables(const hx_session *session, const char *path, hx_strings private_as,
                                    hx_error *error) {
    if (!session || !path) return hx_fail(error, HX_BAD_ARGUMENT, "the session or the path is NULL");
    hx_tensor_list list = {.arena.host = &session->program->host};
    hx_tensor_list_add_variables(&list, session, 0);
    hx_output_file file;
    hx_status status = hx_tensor_list_save(&list, path, (hx_output_options){private_as}, &file, error);
    hx_arena_free(&list.arena);
    return status;
}
