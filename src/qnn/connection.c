#include "qnn/connection.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "qnn/codes.h"
#include "qnn/fastrpc.h"
#include "qnn/search.h"

static struct {
    pthread_mutex_t lock;
    size_t users;
    hx_qnn qnn;
    char folder[HX_MAX_PATH];
    int soc_id; /* as in hx_qnn_settings */
    void (*on_remark)(const char *line);
    bool is_device_open;
    atomic_int pollers;

    pthread_mutex_t log_lock;
    char log[600]; /* keeps the earliest errors, which name the cause; later errors only repeat it */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER, .log_lock = PTHREAD_MUTEX_INITIALIZER};

static void keep_log_line(const char *format, uint32_t level, uint64_t time, va_list arguments) {
    (void)time;
    char line[300];
    if (vsnprintf(line, sizeof line, format, arguments) < 0) return;
    if (level != QNN_LOG_ERRORS) {
        if (shared.on_remark) shared.on_remark(line);
        return;
    }
    const char *tag = strstr(line, "<E>");
    char *text = line + (tag ? tag - line + strlen("<E>") : 0);
    text += strspn(text, " \n");
    text[strcspn(text, "\n")] = '\0';

    pthread_mutex_lock(&shared.log_lock);
    size_t used = strlen(shared.log);
    if (used + strlen(text) + sizeof "; " <= sizeof shared.log && !strstr(shared.log, text))
        snprintf(shared.log + used, sizeof shared.log - used, "%s%s", used ? "; " : "", text);
    pthread_mutex_unlock(&shared.log_lock);
}

hx_status hx_qnn_check(qnn_result result, const char *action, hx_error *error) {
    unsigned code = hx_qnn_code(result);
    pthread_mutex_lock(&shared.log_lock);
    if (result) {
        hx_error_set(error, HX_QNN_ERROR, "QNN could not %s (error %u: %s)", action, code, hx_qnn_code_text(code));
        if (shared.log[0]) hx_error_append(error, ". It logged: %s", shared.log);
    }
    shared.log[0] = '\0';
    pthread_mutex_unlock(&shared.log_lock);
    return result ? HX_QNN_ERROR : HX_OK;
}

/* The library is never unloaded, because it leaves threads and exit handlers behind. */
static hx_status load_function(const char *folder, const char *file, const char *name, void *out_function,
                               hx_error *error) {
    char path[HX_MAX_PATH + 32];
    snprintf(path, sizeof path, "%s%s%s", folder, *folder ? "/" : "", file);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return hx_fail(error, HX_QNN_MISSING,
                       "cannot load %s: %s. Name a folder that has QNN's libraries for this machine, and all that they "
                       "need, with --qnn",
                       file, dlerror());
    void *function = dlsym(library, name);
    if (!function) return hx_fail(error, HX_QNN_MISSING, "%s is not Qualcomm's library: it has no %s", path, name);
    memcpy(out_function, &function, sizeof function);
    return HX_OK;
}

static hx_status load_backend(hx_qnn *qnn, const char *folder, hx_error *error) {
    qnn_providers_fn *list_providers;
    HX_TRY(load_function(folder, HX_QNN_LIBRARY, "QnnInterface_getProviders", &list_providers, error));
    const qnn_interface **providers;
    uint32_t count = 0;
    HX_TRY(hx_qnn_check(list_providers(&providers, &count), "list its interfaces", error));
    for (uint32_t i = 0; i < count && !qnn->api; i++)
        if (providers[i]->backend_id == QNN_HTP_BACKEND && providers[i]->core_version.major == QNN_CORE_MAJOR)
            qnn->api = providers[i];
    if (!qnn->api)
        return hx_fail(error, HX_VERSION_SKEW,
                       HX_QNN_LIBRARY " in '%s' offers no HTP back end with version %d of the API", folder,
                       QNN_CORE_MAJOR);
    return HX_OK;
}

static hx_status load_system(hx_qnn *qnn, const char *folder, hx_error *error) {
    qnn_system_providers_fn *list_providers;
    HX_TRY(load_function(folder, "libQnnSystem.so", "QnnSystemInterface_getProviders", &list_providers, error));
    const qnn_system_interface **providers;
    uint32_t count = 0;
    HX_TRY(hx_qnn_check(list_providers(&providers, &count), "list its system interfaces", error));
    if (count == 0) return hx_fail(error, HX_VERSION_SKEW, "libQnnSystem.so in '%s' offers no interface", folder);
    qnn->system = providers[0];
    return HX_OK;
}

/* A build id reads "v2.47.0.260601114230". */
static hx_status read_versions(hx_qnn *qnn, hx_error *error) {
    const qnn_version *api = &qnn->api->core_version;
    snprintf(qnn->versions.api, sizeof qnn->versions.api, "%u.%u.%u", api->major, api->minor, api->patch);
    const char *id = "";
    HX_TRY(hx_qnn_check(qnn->api->backend_build_id(&id), "tell its version", error));
    id += strcspn(id, "0123456789");
    size_t length = 0;
    for (int dots = 0; id[length] && strchr(".0123456789", id[length]); length++)
        if (id[length] == '.' && ++dots == 3) break;
    snprintf(qnn->versions.qairt, sizeof qnn->versions.qairt, "%.*s", (int)length, id);
    if (hx_qairt_compare(qnn->versions.qairt, HX_OLDEST_QAIRT) < 0)
        return hx_fail(error, HX_VERSION_SKEW, "the QNN libraries are from QAIRT %s; hexcast needs %s or later",
                       qnn->versions.qairt, HX_OLDEST_QAIRT);
    return HX_OK;
}

static void read_chip(hx_qnn *qnn) {
    const qnn_platform *platform = NULL;
    if (hx_qnn_check(qnn->api->platform_get(qnn->log, &platform), "", NULL) != HX_OK || !platform) return;
    if (platform->version == 1 && platform->device_count > 0 && platform->devices->chip) {
        qnn->soc_id = (int)platform->devices->chip->soc_id;
        qnn->htp_version = (int)platform->devices->chip->htp_version;
        qnn->vtcm_mb = (int)platform->devices->chip->vtcm_mb;
    }
    qnn->api->platform_free(qnn->log, platform);
}

/* The first call into QNN is the one that fails on a chip that it does not know. */
static hx_status start_log(hx_qnn *qnn, hx_error *error) {
    qnn_result result =
        qnn->api->log_create(keep_log_line, shared.on_remark ? QNN_LOG_INFO : QNN_LOG_ERRORS, &qnn->log);
    if (hx_qnn_code(result) != QNN_CANNOT_START) return hx_qnn_check(result, "start its log", error);
    return hx_fail(error, HX_QNN_ERROR,
                   "these libraries of QAIRT %s do not support this chip (error 4000). Use a later release, or those "
                   "that the device's maker gives: with --device, add --device-qnn own",
                   qnn->versions.qairt);
}

static hx_status open_handles(hx_qnn *qnn, const char *folder, hx_error *error) {
    HX_TRY(load_backend(qnn, folder, error));
    HX_TRY(read_versions(qnn, error));
    HX_TRY(load_system(qnn, folder, error));
    HX_TRY(start_log(qnn, error));
    HX_TRY(hx_qnn_check(qnn->api->backend_create(qnn->log, NULL, &qnn->backend), "start", error));
    if (shared.soc_id == 0) read_chip(qnn);
    return HX_OK;
}

static hx_status create_device(hx_qnn *qnn, const qnn_config **config, hx_error *error) {
    qnn_handle device = NULL;
    HX_TRY(hx_qnn_check(qnn->api->device_create(qnn->log, config, &device), "open the NPU", error));
    qnn->device = device;
    shared.is_device_open = true;
    return HX_OK;
}

static hx_status open_device(hx_qnn *qnn, hx_error *error) {
    qnn_htp_soc_option soc = {.soc_id = (uint32_t)shared.soc_id, .aligned_soc_id = (uint32_t)shared.soc_id};
    if (shared.soc_id)
        return create_device(qnn, (const qnn_config *[]){&(qnn_config){.htp_option = &soc}, NULL}, error);

    /* If dlopen chose the folder, as it does in an Android app, only the loader knows which that was. */
    char folder[HX_MAX_PATH];
    Dl_info library;
    hx_folder_of(dladdr(qnn->api->name, &library) ? library.dli_fname : "", folder);
    const char *place = *shared.folder ? shared.folder : folder;
    HX_TRY(hx_offer_skel(place, qnn->htp_version, error));
    hx_status status = create_device(qnn, NULL, error);
    if (status != HX_OK) hx_explain_unreachable_dsp(place, qnn->htp_version, error);
    return status;
}

static void close_handles(hx_qnn *qnn) {
    if (qnn->device) qnn->api->device_free(qnn->device);
    if (qnn->backend) qnn->api->backend_free(qnn->backend);
    if (qnn->log) qnn->api->log_free(qnn->log);
    *qnn = (hx_qnn){0};
    shared.is_device_open = false;
}

hx_status hx_qnn_connect(const hx_qnn_settings *settings, const hx_qnn **out_qnn, hx_error *error) {
    const char *folder = settings->folder;
    hx_status status = HX_OK;
    pthread_mutex_lock(&shared.lock);
    if (shared.users == 0) {
        snprintf(shared.folder, sizeof shared.folder, "%s", folder);
        shared.on_remark = settings->on_remark;
        shared.soc_id = settings->soc_id;
        status = open_handles(&shared.qnn, folder, error);
        if (status != HX_OK) close_handles(&shared.qnn);
    } else if (strcmp(shared.folder, folder) != 0) {
        status = hx_fail(error, HX_BAD_ARGUMENT,
                         "QNN is already loaded from '%s', and one process cannot also use the copy in '%s'",
                         shared.folder, folder);
    }
    if (status == HX_OK) {
        shared.users++;
        *out_qnn = &shared.qnn;
    }
    pthread_mutex_unlock(&shared.lock);
    return status;
}

hx_status hx_qnn_open_device(hx_error *error) {
    pthread_mutex_lock(&shared.lock);
    hx_status status = shared.is_device_open ? HX_OK : open_device(&shared.qnn, error);
    pthread_mutex_unlock(&shared.lock);
    return status;
}

int hx_qnn_count_pollers(int change) { return atomic_fetch_add(&shared.pollers, change) + change; }

void hx_qnn_disconnect(void) {
    pthread_mutex_lock(&shared.lock);
    if (--shared.users == 0) close_handles(&shared.qnn);
    pthread_mutex_unlock(&shared.lock);
}

bool hx_has_op_package(hx_op_packages packages, bool for_dsp) {
    for (size_t i = 0; i < packages.count; i++)
        if (packages.items[i].is_for_dsp == for_dsp) return true;
    return false;
}

hx_status hx_qnn_register(const hx_qnn *qnn, const hx_op_package *package, hx_error *error) {
    char action[HX_MAX_PATH];
    snprintf(action, sizeof action, "register the op package %s:%s", package->library, package->provider);
    qnn_result result = qnn->api->package_register(qnn->backend, package->library, package->provider,
                                                   package->is_for_dsp ? "HTP" : "CPU");
    return hx_qnn_check(hx_qnn_code(result) == QNN_PACKAGE_IS_REGISTERED ? 0 : result, action, error);
}
