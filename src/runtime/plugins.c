#include "runtime/plugins.h"

#include <dlfcn.h>
#include <unistd.h>

static const char *copy_text(hx_arena *arena, const char *text) { return hx_arena_text(arena, text, strlen(text)); }

/* Prefixes "./" to a bare name that exists in the current folder, because dlopen would search only system folders. */
static const char *library_path(hx_arena *arena, const char *name) {
    return hx_arena_printf(arena, "%s%s", !strchr(name, '/') && access(name, F_OK) == 0 ? "./" : "", name);
}

static hx_status add_kernels(hx_plugins *plugins, const hx_plugin *plugin, const char *name, hx_error *error) {
    if (plugin->version > HX_PLUGIN_VERSION)
        return hx_fail(error, HX_VERSION_SKEW,
                       "%s is for version %d of plugin.h, and this hexcast has %d: build it with this one's header",
                       name, plugin->version, HX_PLUGIN_VERSION);
    if (plugin->version < 1 || (plugin->kernel_count && !plugin->kernels))
        return hx_fail(error, HX_BAD_ARGUMENT, "%s must be {HX_PLUGIN_VERSION, kernels, count}", name);
    for (size_t i = 0; i < plugin->kernel_count; i++) {
        hx_op_kernel kernel = plugin->kernels[i];
        if (!kernel.run || !kernel.op || !strstr(kernel.op, "::"))
            return hx_fail(error, HX_BAD_ARGUMENT, "kernel %zu of %s needs a function, and an op such as my_ops::mul3",
                           i, name);
        kernel.op = copy_text(&plugins->arena, kernel.op);
        kernel.writes = copy_text(&plugins->arena, kernel.writes ? kernel.writes : "");
        if (!kernel.op || !kernel.writes || !HX_PUSH(&plugins->arena, &plugins->kernels, kernel))
            return hx_fail_memory(error);
    }
    return HX_OK;
}

static hx_status add_library(hx_plugins *plugins, const char *name, hx_error *error) {
    if (!name || !*name) return hx_fail(error, HX_BAD_ARGUMENT, "a plug-in's path is empty");
    const char *path = library_path(&plugins->arena, name);
    if (!path || !HX_PUSH(&plugins->arena, &plugins->libraries, NULL)) return hx_fail_memory(error);
    void *library = plugins->libraries.items[plugins->libraries.count - 1] = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        hx_error_set(error, HX_IO_ERROR, "cannot load the plug-in %s: %s", name, dlerror());
        if (access(path, F_OK) == 0) hx_error_append(error, ". It must be a shared library built for this machine");
        return HX_IO_ERROR;
    }
    const hx_plugin *plugin = dlsym(library, "hexcast_plugin");
    if (!plugin)
        return hx_fail(error, HX_BAD_FILE,
                       "%s is not a plug-in: it must define `hexcast_plugin`, as hexcast/plugin.h shows", name);
    return add_kernels(plugins, plugin, name, error);
}

hx_status hx_parse_op_package(hx_arena *arena, const char *text, hx_op_package *out, hx_error *error) {
    char *library = hx_arena_printf(arena, "%s", text ? text : "");
    if (!library) return hx_fail_memory(error);
    char *colon = strrchr(library, ':');
    out->is_for_dsp = colon && strcmp(colon, ":HTP") == 0;
    if (colon && (out->is_for_dsp || strcmp(colon, ":CPU") == 0)) {
        *colon = '\0';
        colon = strrchr(library, ':');
    }
    if (!colon || colon == library || !colon[1])
        return hx_fail(error, HX_BAD_ARGUMENT, "--op-package takes LIBRARY:PROVIDER[:CPU|HTP], not '%s'",
                       text ? text : "");
    *colon = '\0';
    out->provider = colon + 1;
    out->library = out->is_for_dsp ? library : library_path(arena, library);
    return out->library ? HX_OK : hx_fail_memory(error);
}

hx_status hx_plugins_open(hx_plugins *plugins, const hx_host *host, const hx_custom_ops *given, hx_error *error) {
    *plugins = (hx_plugins){.arena.host = host};
    hx_custom_ops ops;
    HX_TRY(hx_options_copy(&ops, sizeof ops, given, error));
    for (size_t i = 0; i < ops.plugin_count; i++) {
        if (!ops.plugins || !ops.plugins[i]) return hx_fail(error, HX_BAD_ARGUMENT, "plug-in %zu is NULL", i);
        HX_TRY(add_kernels(plugins, ops.plugins[i], "an hx_plugin", error));
    }
    for (size_t i = 0; i < ops.libraries.count; i++) HX_TRY(add_library(plugins, ops.libraries.items[i], error));
    for (size_t i = 0; i < ops.op_packages.count; i++) {
        hx_op_package package;
        HX_TRY(hx_parse_op_package(&plugins->arena, ops.op_packages.items[i], &package, error));
        if (!HX_PUSH(&plugins->arena, &plugins->packages, package)) return hx_fail_memory(error);
    }
    return HX_OK;
}

void hx_plugins_close(hx_plugins *plugins) {
    for (size_t i = plugins->libraries.count; i-- > 0;)
        if (plugins->libraries.items[i]) dlclose(plugins->libraries.items[i]);
    hx_arena_free(&plugins->arena);
    *plugins = (hx_plugins){0};
}

const hx_op_kernel *hx_find_kernel(const hx_plugins *plugins, const char *op) {
    for (size_t i = 0; plugins && i < plugins->kernels.count; i++)
        if (hx_names_op(plugins->kernels.items[i].op, op)) return &plugins->kernels.items[i];
    return NULL;
}

hx_status hx_plugins_attach(const hx_plugins *plugins, hx_module *module, hx_error *error) {
    module->op_packages = (hx_op_packages){plugins->packages.items, plugins->packages.count};
    for (size_t i = 0; i < module->custom_ops.count; i++) {
        hx_custom_op *custom = module->custom_ops.items[i];
        const hx_op_kernel *kernel = hx_find_kernel(plugins, custom->call.op);
        if (!kernel || !custom->writes) continue;
        if (strcmp(kernel->writes, custom->writes) != 0)
            return hx_fail(
                error, HX_VERSION_SKEW,
                "the kernel of %s writes to '%s', but the program was compiled with one that writes to '%s': "
                "compile it again with this plug-in",
                custom->call.op, kernel->writes, custom->writes);
        custom->run = kernel->run;
        custom->user = kernel->user;
    }
    return HX_OK;
}

hx_status hx_check_kernels(const hx_graph *graph, hx_error *error) {
    for (size_t i = 0; i < graph->node_count; i++) {
        const hx_custom_op *custom = hx_custom_op_of(graph->nodes[i]);
        if (custom && !custom->run && !graph->nodes[i]->opaque->body) return hx_fail_without_kernel(custom, error);
    }
    return HX_OK;
}
