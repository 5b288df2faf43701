/* Linked into hexcast-run with -Wl,--wrap=hx_program_load_file, this makes it take a device's path on x86-64: QNN is
 * loaded into the process, where tests/c/qnn_wrapper can pose as a chip. */
#include "runtime/program.h"

/* The linker's name for the function that is called instead. */
hx_status load_as_device(const char *path, const hx_load_options *options, hx_program **out_program,
                         hx_error *error) __asm__("__wrap_hx_program_load_file");

hx_status load_as_device(const char *path, const hx_load_options *options, hx_program **out_program, hx_error *error) {
    return hx_program_load_on(HX_ENGINE_DEVICE, path, options, out_program, error);
}
