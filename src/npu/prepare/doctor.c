#include "npu/prepare/doctor.h"

#include <stdio.h>

#include "npu/prepare/preparer.h"
#include "qnn/search.h"

#define DEFAULT_SOC "SM8650"

hx_status hx_qnn_diagnose(const hx_host *host, const char *qnn_dir, const char *soc, hx_qnn_diagnosis *out,
                          hx_error *error) {
    *out = (hx_qnn_diagnosis){.found_by = "", .soc = "", .engine = HX_ENGINE_CPU};
    hx_preparer_options options = {.host = host, .qnn_dir = qnn_dir};
    HX_TRY(hx_soc_resolve(&(hx_soc){.name = soc ? soc : DEFAULT_SOC}, &options.soc, error));

    hx_qnn_location location;
    HX_TRY(hx_qnn_find_libraries(qnn_dir, &location, error));
    snprintf(out->folder, sizeof out->folder, "%s", location.folder);
    out->found_by = location.found_by;

    hx_preparer *preparer;
    HX_TRY(hx_preparer_open(&options, &preparer, error));
    const hx_qnn_versions *versions = hx_preparer_versions(preparer);
    snprintf(out->qairt_version, sizeof out->qairt_version, "%s", versions->qairt);
    snprintf(out->api_version, sizeof out->api_version, "%s", versions->api);
    out->soc = options.soc.name;
    hx_status status = hx_preparer_self_test(preparer, error);
    if (status == HX_OK) out->engine = HX_QNN_ENGINE;
    hx_preparer_close(preparer);
    return status;
}
