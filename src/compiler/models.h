/* The imported models, with their data: what `compile`, `inspect` and `compare` all start from. */
#ifndef HX_COMPILER_MODELS_H
#define HX_COMPILER_MODELS_H

#include "base/warnings.h"
#include "compiler/recipe.h"
#include "data/class_names.h"
#include "data/state_flow.h"

/* Do not move or copy this struct after hx_models_init. */
typedef struct hx_models {
    hx_host host;
    hx_module module; /* its arena also holds the recipe and the warnings */
    /* Arrays indexed by method. `imported` keeps each graph as it was imported, while stages replace the module's. */
    hx_imported *imported;
    hx_method_samples *samples;
    hx_state_pairs *states; /* the --state options that applied */

    hx_warnings warnings;
    hx_plugins plugins;
    hx_blob **files; /* by method. Methods from one file share its mapping, and so its weights */
    size_t file_count;
    hx_tensor_file weights; /* from --weights */
    hx_class_list classes;  /* of the labels that --qat trains on */
    HX_LIST(struct hx_dataset *) datasets;
} hx_models;

/* `host` and `custom_ops` are the caller's options, and may be NULL. Free the models after a failure too. */
hx_status hx_models_init(hx_models *models, const hx_host *host, const hx_custom_ops *custom_ops, hx_error *error);
void hx_models_free(hx_models *models);

/* Imports each of the recipe's methods into the module. `qnn_dir` is needed only for the delegates of a .pte. */
hx_status hx_import_models(hx_models *models, const hx_recipe *recipe, const char *qnn_dir, hx_error *error);
/* Drops the model files from resident memory, once their weights have been converted. */
void hx_page_out_models(const hx_models *models);
/* After the import: fails or warns if an option of the recipe matched nothing. */
hx_status hx_check_recipe_applied(hx_models *models, const hx_recipe *recipe, hx_error *error);
/* Fails because an option's value names no input, and lists the inputs. */
hx_status hx_fail_unknown_input(const hx_models *models, const char *flag, const char *value, hx_error *error);
/* What a method records of its source: the model file's hash, mixed with that of the --weights file if there is one. */
hx_status hx_source_hash(hx_models *models, const char *weights_path, uint64_t model_hash, uint64_t *out_hash,
                         hx_error *error);

#endif
