/* Stores a recipe in a program's notes, and reads it back. */
#ifndef HX_COMPILER_RECIPE_NOTES_H
#define HX_COMPILER_RECIPE_NOTES_H

#include "compiler/models.h"

/* Also stores each method's batch axes. */
hx_status hx_store_recipe(hx_models *models, const hx_recipe *recipe, hx_error *error);

/* Reads what applies to all methods. The program must outlive the recipe. */
hx_status hx_restore_recipe(hx_arena *arena, const hx_module *program, hx_recipe *recipe, hx_error *error);
/* Then adds one of the program's methods, to be imported from `model` with the shapes and state that it has. */
hx_status hx_restore_method(hx_arena *arena, const hx_method *method, const hx_method_recipe *model, hx_recipe *recipe,
                            hx_error *error);
/* Whether a program's method was compiled with the --define-op bodies that its model has now been imported with. */
bool hx_has_same_bodies(const hx_module *program, const char *method, const hx_imported *imported);

#endif
