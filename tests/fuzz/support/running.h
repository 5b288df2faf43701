#ifndef HX_FUZZ_RUNNING_H
#define HX_FUZZ_RUNNING_H

#include "hexcast/runtime.h"
#include "import/import.h"
#include "support/fuzz.h"

/* Runs each method on tame inputs and on wild ones, and takes a training step, unless all that is long work. */
void fuzz_run_program(hx_program *program, uint64_t seed);
/* Imports a model as if it were at `path`, simplifies it and runs it. `options` may be NULL. */
void fuzz_run_model(const uint8_t *data, size_t size, const char *path, const hx_import_options *options);

#endif
