#include "device/device.h"

#include <errno.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "qnn/fastrpc.h"

/* Prints one line for each fact about the device, in the order that read_facts expects. The caller sets $folder
 * first. */
static const char probe_script[] =
    "ask() { \"$@\" 2>/dev/null | tr '\\000\\n,' '   '; }; "
    "android=$(ask getprop ro.build.version.release); "
    "if [ -z \"$folder\" ] && [ -n \"$android\" ]; then folder=/data/local/tmp/hexcast; fi; "
    "if [ -z \"$folder\" ]; then folder=${HOME:-/tmp}/.cache/hexcast; fi; "
    "case $folder in /*) ;; *) folder=${PWD%/}/$folder;; esac; "
    "uname -m; "
    "echo $android; "
    "echo $(ask getprop ro.soc.model; ask cat /sys/devices/soc0/machine /proc/device-tree/compatible); "
    "printf '%s\\n' \"$folder\"; "
    "libraries='/usr/lib /usr/lib64 /usr/lib/aarch64-linux-gnu /vendor/lib64'; "
    "for place in $libraries /usr/lib/rfsa/adsp /usr/lib/dsp/cdsp /usr/share/qcom/*/*/*/dsp/cdsp /dsp "
    "/vendor/lib/rfsa/adsp; do ask ls $place/libQnnHtp*.so; done; echo; "
    "find_fastrpc() { for name in " HX_FASTRPC_LIBRARY " " HX_FASTRPC_LIBRARY ".1; do "
    "for place in $(IFS=:; echo $LD_LIBRARY_PATH) $libraries /usr/local/lib /lib; do "
    "if [ -e $place/$name ]; then echo $place/$name; return; fi; done; done; echo; }; find_fastrpc; "
    /* The rest of a kernel's release may name whoever built it. */
    "kernel=$(uname -r); "
    "echo $([ ! -r /etc/os-release ] || { . /etc/os-release; echo $PRETTY_NAME,; }) Linux ${kernel%%[!0-9.]*}; "
    "set -- $(ask getconf GNU_LIBC_VERSION); echo $2";

static const hx_soc *find_soc(const char *words) {
    for (size_t length; (length = strcspn(words, " ")); words += length + strspn(words + length, " ")) {
        const hx_soc *soc;
        for (size_t i = 0; (soc = hx_soc_at(i)); i++) {
            /* A letter or two may follow the model's number, as in SA8295P. */
            size_t name_length = strlen(soc->name);
            bool starts_alike = strncasecmp(words, soc->name, name_length) == 0;
            if (starts_alike && !strspn(words + name_length, "0123456789")) return soc;
        }
    }
    return NULL;
}

static hx_status read_facts(hx_device *device, const char *text, hx_error *error) {
    const char **facts[] = {&device->machine, &device->android, &device->chip,   &device->folder,
                            &device->own_qnn, &device->fastrpc, &device->system, &device->glibc};
    for (size_t i = 0; i < HX_COUNT(facts); i++) {
        const char *end = strchr(text, '\n');
        if (!end)
            return hx_fail(error, HX_UNSUPPORTED, "%s has no POSIX shell; hexcast needs Linux, or Android 9 or later",
                           device->options.address);
        if (!(*facts[i] = hx_arena_text(&device->arena, text, (size_t)(end - text)))) return hx_fail_memory(error);
        text = end + 1;
    }
    device->soc = find_soc(device->chip);
    return HX_OK;
}

hx_status hx_device_open(hx_device *device, const hx_host *host, const hx_device_options *options, hx_error *error) {
    *device = (hx_device){.options = *options, .arena.host = host};
    if (options->folder && strpbrk(options->folder, ":;\n"))
        return hx_fail(error, HX_BAD_ARGUMENT, "--device-dir goes in search paths, so it cannot hold ':' or ';'");
    HX_TRY(hx_shell_open(&device->shell, &device->arena, options->address, options->adb_server, error));

    hx_buffer script = hx_shell_begin(&device->shell, options->folder ? options->folder : ""), answer = {.host = host};
    hx_buffer_printf(&script, "%s", probe_script);
    hx_status status = hx_shell_run(&device->shell, &script, &(hx_script){"Connecting", .output = &answer}, error);
    if (status == HX_OK) status = read_facts(device, hx_buffer_text(&answer), error);
    hx_buffer_free(&answer);
    return status;
}

hx_status hx_device_scratch_path(hx_device *device, const char *name, const char **out_path, hx_error *error) {
    if (!device->scratch) HX_TRY(hx_scratch_create(device->arena.host, NULL, &device->scratch, error));
    *out_path = hx_arena_printf(&device->arena, "%s/%s", hx_scratch_path(device->scratch), name);
    return *out_path ? HX_OK : hx_fail_memory(error);
}

hx_status hx_device_scratch_folder(hx_device *device, const char *name, const char **out_path, hx_error *error) {
    HX_TRY(hx_device_scratch_path(device, name, out_path, error));
    hx_temporary_remove(*out_path);
    if (mkdir(*out_path, S_IRWXU) == 0) return HX_OK;
    return hx_fail(error, HX_IO_ERROR, "cannot create %s: %s", *out_path, strerror(errno));
}

void hx_device_close(hx_device *device) {
    hx_scratch_destroy(device->scratch);
    hx_shell_close(&device->shell);
    hx_arena_free(&device->arena);
}

bool hx_device_emulates(const hx_device *device) { return strcmp(device->machine, "x86_64") == 0; }

hx_status hx_device_require_soc(const hx_device *device, hx_error *error) {
    if (device->soc) return HX_OK;
    if (!*device->chip)
        return hx_fail(error, HX_UNSUPPORTED, "%s does not tell its chip; name it with --soc", device->options.address);
    return hx_fail(error, HX_UNSUPPORTED,
                   "%s calls its chip '%s', which hexcast does not know; name it with --soc, or compile with --soc-id "
                   "and --htp-version",
                   device->options.address, device->chip);
}
