/* Stores a recipe in a program's notes, and reads it back. */
#ifndef HX_COMPILER_RECIPE_NOTES_H
#define HX_COMPILER_RECIPE_NOTES_H

#include "compiler/models.h"

/* Stores the recipe, and each method's batch axes, in the module's notes. */
hx_status hx_store_recipe(hx_models *models, const hx_recipe *recipe, hx_error *error);

/* Reads back the parts of the recipe that apply to all methods. The program must outlive the recipe. */
hx_status hx_restore_recipe(hx_arena *arena, const hx_module *program, hx_recipe *recipe, hx_error *error);
/* Call after hx_restore_recipe. Adds a method, to be imported from `model` with its compiled shapes and state. */
hx_status hx_restore_method(hx_arena *arena, const hx_module *program, const hx_method *method,
                            const hx_method_recipe *model, hx_recipe *recipe, hx_error *error);
/* Whether a program's method was compiled with the --define-op bodies that its model has now been imported with. */
bool hx_has_same_bodies(const hx_module *program, const char *method, const hx_imported *imported);
/* Whether the program was compiled with --encodings. A restored recipe leaves them out, and gives the float model. */
bool hx_was_given_encodings(const hx_module *program);

#endif
