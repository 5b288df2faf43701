#include "device/custom_ops.h"

#include <sys/utsname.h>

#include "device/libraries.h"
#include "runtime/plugins.h"

static hx_status add_library(hx_device *device, const char *flag, hx_word library, hx_words *words, hx_error *error) {
    /* Each library gets a bundle kind of its own, because the device keeps only a few bundles of each kind. */
    library.kind = hx_arena_printf(&device->arena, "%s-%zu", flag + strlen("--"), words->count);
    bool added = library.kind && library.suffix && HX_PUSH(&device->arena, words, (hx_word){flag}) &&
                 HX_PUSH(&device->arena, words, library);
    return added ? HX_OK : hx_fail_memory(error);
}

static hx_status suits(const hx_device *device, const char *path, bool *out_suits, hx_error *error) {
    const char *machine;
    HX_TRY(hx_library_machine(path, &machine, error));
    /* A library for an unrecognized processor is pushed anyway, for the runner to accept or refuse. */
    *out_suits = !*machine || strcmp(machine, device->machine) == 0;
    return HX_OK;
}

static hx_status add_plugins(hx_device *device, hx_strings paths, hx_words *words, hx_error *error) {
    size_t before = words->count;
    for (size_t i = 0; i < paths.count; i++) {
        bool is_suited;
        HX_TRY(suits(device, paths.items[i], &is_suited, error));
        hx_word library = {paths.items[i], HX_WORD_LIBRARY, .suffix = ""};
        if (is_suited) HX_TRY(add_library(device, "--plugin", library, words, error));
    }
    if (paths.count == 0 || words->count > before) return HX_OK;
    return hx_fail(
        error, HX_UNSUPPORTED,
        "%s is %s, and the plug-in %s is built for another processor: build it for the device, and name that "
        "with --plugin",
        device->options.address, device->machine, paths.items[0]);
}

static hx_status add_package(hx_device *device, const char *text, hx_words *words, hx_error *error) {
    hx_op_package package;
    HX_TRY(hx_parse_op_package(&device->arena, text, &package, error));
    bool is_suited = true;
    if (!package.is_for_dsp) HX_TRY(suits(device, package.library, &is_suited, error));
    hx_word library = {package.library, package.is_for_dsp ? HX_WORD_DSP_LIBRARY : HX_WORD_LIBRARY};
    library.suffix = hx_arena_printf(&device->arena, ":%s:%s", package.provider, package.is_for_dsp ? "HTP" : "CPU");
    return is_suited ? add_library(device, "--op-package", library, words, error) : HX_OK;
}

hx_status hx_add_custom_op_words(hx_device *device, const hx_custom_ops *named, hx_words *words, hx_error *error) {
    hx_words own = {0};
    HX_TRY(add_plugins(device, named->libraries, &own, error));
    for (size_t i = 0; i < named->op_packages.count; i++)
        HX_TRY(add_package(device, named->op_packages.items[i], &own, error));
    for (size_t i = 0; i < own.count; i++)
        if (!HX_PUSH(&device->arena, words, own.items[i])) return hx_fail_memory(error);
    return HX_OK;
}

static bool is_foreign(const char *path) {
    struct utsname here;
    const char *machine;
    return uname(&here) == 0 && hx_library_machine(path, &machine, NULL) == HX_OK && *machine &&
           strcmp(machine, here.machine) != 0;
}

hx_status hx_keep_local_custom_ops(hx_arena *arena, hx_custom_ops *named, hx_error *error) {
    HX_LIST(const char *) plugins = {0}, packages = {0};
    for (size_t i = 0; i < named->libraries.count; i++) {
        const char *path = named->libraries.items[i];
        if (!is_foreign(path) && !HX_PUSH(arena, &plugins, path)) return hx_fail_memory(error);
    }
    for (size_t i = 0; i < named->op_packages.count; i++) {
        const char *text = named->op_packages.items[i];
        hx_op_package package;
        HX_TRY(hx_parse_op_package(arena, text, &package, error));
        if (!is_foreign(package.library) && !HX_PUSH(arena, &packages, text)) return hx_fail_memory(error);
    }
    named->libraries = (hx_strings){plugins.items, plugins.count};
    named->op_packages = (hx_strings){packages.items, packages.count};
    return HX_OK;
}
