#include "data/checkpoint.h"

#include "formats/tensor_file.h"
#include "train/trainer.h"

void hx_tensor_list_add_trainer(hx_tensor_list *list, hx_trainer *trainer) {
    hx_tensor_list_add_variables(list, trainer->session, 0);
    const hx_tensor_info *tensor;
    void *data;
    for (size_t i = 0; (tensor = hx_trainer_state(trainer, i, &data)); i++)
        hx_tensor_list_add(list, tensor->name, hx_info_type(tensor), data);
}

hx_status hx_read_saved_tensor(const hx_tensor_file *file, const hx_saved_tensor *wanted, const char *kind, void *data,
                               hx_error *error) {
    const hx_stored_tensor *stored = hx_tensor_file_find(file, wanted->name);
    if (!stored) return hx_fail(error, HX_BAD_INPUT, "it lacks '%s', so it is not %s", wanted->name, kind);
    HX_TRY(hx_stored_check_like(stored, &wanted->type, error));
    if (!data) return HX_OK;
    return hx_stored_read(stored, 0, (size_t)hx_shape_count(&wanted->type.shape), wanted->type.dtype, data, error);
}

/* A checkpoint's last tensor is the hash of the model, as two models may have parameters of the same shapes. */
static hx_saved_tensor model_tensor(void) { return (hx_saved_tensor){"trainer.model", {HX_I64, HX_SHAPE(1)}}; }
static uint64_t model_hash(const hx_session *session) { return session->program->module.methods.items[0].source_hash; }

static hx_status read_list(const hx_tensor_file *file, hx_session *session, const hx_tensor_list *list,
                           bool is_checkpoint, hx_error *error) {
    const char *kind = is_checkpoint ? HX_CHECKPOINT_KIND : "a file of this program's variables";
    if (list->out_of_memory) return hx_fail_memory(error);
    if (is_checkpoint) {
        hx_saved_tensor model = model_tensor();
        uint64_t hash = 0;
        HX_TRY(hx_read_saved_tensor(file, &model, kind, &hash, error));
        if (hash != model_hash(session)) return hx_fail(error, HX_BAD_INPUT, "it is a checkpoint of another model");
    }
    for (size_t i = 0; i < list->tensors.count; i++)
        HX_TRY(hx_read_saved_tensor(file, &list->tensors.items[i], kind, NULL, error));
    if (file->tensors.count != list->tensors.count + is_checkpoint)
        return hx_fail(error, HX_BAD_INPUT, "it holds other tensors too, so it is not %s", kind);
    for (size_t i = 0; i < session->program->variables.count; i++) hx_session_note_write(session, i);
    for (size_t i = 0; i < list->tensors.count; i++)
        HX_TRY(hx_read_saved_tensor(file, &list->tensors.items[i], kind, list->data.items[i], error));
    return HX_OK;
}

/* Frees the list. */
static hx_status load(hx_session *session, hx_tensor_list *list, const char *path, bool is_checkpoint,
                      hx_error *error) {
    hx_tensor_file file = {0};
    hx_status status = hx_tensor_file_open(list->arena.host, &hx_plain_formats, path, &file, error);
    if (status == HX_OK && (status = read_list(&file, session, list, is_checkpoint, error)) != HX_OK)
        hx_error_prefix(error, "%s", path);
    hx_tensor_file_close(&file);
    hx_arena_free(&list->arena);
    return status;
}

hx_status hx_session_load_variables(hx_session *session, const char *path, hx_error *error) {
    hx_tensor_list list = {.arena.host = &session->program->host};
    hx_tensor_list_add_variables(&list, session, 0);
    return load(session, &list, path, false, error);
}

static hx_status list_checkpoint(hx_trainer *trainer, hx_tensor_list *list, hx_error *error) {
    if (trainer->has_gradients)
        return hx_fail(error, HX_BAD_ARGUMENT, "a checkpoint holds no gradients: take the step first");
    *list = (hx_tensor_list){.arena.host = &trainer->session->program->host};
    hx_tensor_list_add_trainer(list, trainer);
    return HX_OK;
}

hx_status hx_trainer_save_checkpoint(hx_trainer *trainer, const char *path, hx_error *error) {
    hx_tensor_list list;
    HX_TRY(list_checkpoint(trainer, &list, error));
    uint64_t hash = model_hash(trainer->session);
    hx_tensor_list_add(&list, model_tensor().name, model_tensor().type, &hash);
    hx_output_file file;
    hx_status status = hx_tensor_list_save(&list, path, (hx_output_options){0}, &file, error);
    hx_arena_free(&list.arena);
    return status;
}

hx_status hx_trainer_load_checkpoint(hx_trainer *trainer, const char *path, hx_error *error) {
    hx_tensor_list list;
    HX_TRY(list_checkpoint(trainer, &list, error));
    return load(trainer->session, &list, path, true, error);
}
