/* The functions of hexcast/files.h that save or check a whole file. */
#include "compiler/part_files.h"
#include "data/dataset.h"
#include "formats/tensor_file.h"
#include "runtime/program.h"

hx_status hx_save_bytes(const char *path, const void *data, size_t bytes, hx_strings private_as, hx_error *error) {
    if (!path || (bytes && !data)) return hx_fail(error, HX_BAD_ARGUMENT, "the path or the data is NULL");
    hx_output_file file;
    HX_TRY(hx_output_open_with(&file, path, (hx_output_options){private_as}, error));
    hx_output_write(&file, data, bytes);
    return hx_output_commit(&file, error);
}

/* Makes the module's parameters refer to the session's. */
static hx_status borrow_parameters(const hx_session *session, const hx_graph *graph, hx_error *error) {
    for (size_t i = 0; i < graph->variable_count; i++) {
        hx_value *value = graph->variables[i].value;
        if (value->role != HX_PARAMETER) continue;
        size_t index;
        HX_TRY(hx_program_find_variable(session->program, value->name, &index, error));
        if (!hx_type_equal(&value->type, &session->program->variables.items[index].value->type))
            return hx_fail(error, HX_BAD_ARGUMENT, "the session runs another program: %s differs", value->name);
        value->data = session->variables[index];
        hx_blob_release(value->blob);
        value->blob = NULL;
    }
    return HX_OK;
}

/* Free the module even if this fails. */
static hx_status read_trained(const hx_session *session, const hx_part *part, hx_module *module, hx_error *error) {
    HX_TRY(hx_module_read_part(part, NULL, true, module, error));
    for (size_t m = 0; m < module->methods.count; m++)
        HX_TRY(borrow_parameters(session, module->methods.items[m].graph, error));
    return HX_OK;
}

typedef struct trained_program {
    const hx_session *session;
    hx_parts parts;
    hx_part_files gathered; /* if there are several parts */
} trained_program;

static hx_status write_trained(void *user, hx_output_file *file, hx_debug_output *debug, hx_error *error) {
    trained_program *trained = user;
    bool has_one_part = trained->parts.count == 1;
    for (size_t i = 0; i < trained->parts.count; i++) {
        hx_module module = {.ir.arena.host = trained->gathered.arena.host};
        hx_status status = read_trained(trained->session, &trained->parts.items[i], &module, error);
        if (status == HX_OK)
            status = has_one_part ? hx_module_write(&module, file, error)
                                  : hx_add_part_file(&trained->gathered, &module, false, error);
        hx_module_free(&module);
        HX_TRY(status);
    }
    return has_one_part ? HX_OK : hx_write_part_files(&trained->gathered, file, debug, error);
}

hx_status hx_session_save_program(const hx_session *session, const char *program_path, const char *path,
                                  hx_strings private_as, hx_error *error) {
    if (!session || !program_path || !path) return hx_fail(error, HX_BAD_ARGUMENT, "the session or a path is NULL");
    const hx_host *host = &session->program->host;
    hx_blob *file;
    HX_TRY(hx_blob_map_file(host, program_path, &file, error));
    trained_program trained = {session, .gathered.arena.host = host};
    hx_status status = hx_list_parts(&trained.gathered.arena, file, &trained.parts, error);
    if (status == HX_OK) status = hx_save_program(host, path, private_as, write_trained, &trained, error);
    hx_part_files_free(&trained.gathered);
    hx_blob_release(file);
    return status;
}

hx_status hx_check_tensor_file(const hx_host *host, const char *path, hx_error *error) {
    if (!path) return hx_fail(error, HX_BAD_ARGUMENT, "the path is NULL");
    hx_tensor_file file;
    HX_TRY(hx_tensor_file_open(host, &hx_all_formats, path, &file, error));
    hx_tensor_file_close(&file);
    return HX_OK;
}
