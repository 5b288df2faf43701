#include "qnn/soc.h"

#include <strings.h>

#include "base/text.h"

#define NO_FP16 true

/* Name, QNN's id, HTP version and VTCM in MB. Names with one id are the same chip. A compile asks QNN's validator about
 * fp16, but a device's libraries cannot be asked, so the runtime goes by this table. */
/* clang-format off */
static const hx_soc socs[] = {
    {"SM8350",    30, 68, 4, NO_FP16},  {"SM7325",    35, 68, 2, NO_FP16},  {"SC8280X",   37, 68, 4, NO_FP16},
    {"SA8295",    39, 68, 8, NO_FP16},  {"SA8540",    62, 68, 8, NO_FP16},  {"QCS6490",   93, 68, 2, NO_FP16},
    {"QCM6490",   93, 68, 2, NO_FP16},
    {"SM8450",    36, 69, 8},           {"SM7450",    41, 69, 2},           {"SM8475",    42, 69, 8},
    {"SXR2230P",  53, 69, 8},           {"SM7475",    54, 69, 4, NO_FP16},
    {"SM8550",    43, 73, 8},           {"SA8255",    52, 73, 8},           {"SA8775P",   52, 73, 8},
    {"SC8380XP",  60, 73, 8},           {"X1E80100",  60, 73, 8},           {"QCS8550",   66, 73, 8},
    {"QCM8550",   66, 73, 8},           {"QCS9100",   77, 73, 8},           {"QCS9075",   77, 73, 8},
    {"SXR1230P",  45, 73, 2, NO_FP16},  {"SSG2115P",  46, 73, 2, NO_FP16},  {"SM6450",    50, 73, 2, NO_FP16},
    {"SSG2125P",  58, 73, 2, NO_FP16},  {"SM7435",    61, 73, 2, NO_FP16},  {"SM7550",    64, 73, 2, NO_FP16},
    {"SM8635",    68, 73, 4, NO_FP16},  {"SM7675",    70, 73, 4, NO_FP16},  {"SM7635",    73, 73, 2, NO_FP16},
    {"SM6650",    74, 73, 2, NO_FP16},  {"SM6475",    76, 73, 2, NO_FP16},  {"QCM6690",   78, 73, 2, NO_FP16},
    {"SM8735",    85, 73, 8, NO_FP16},  {"SM7750",    86, 73, 4, NO_FP16},  {"CQ7790M",  102, 73, 4, NO_FP16},
    {"SM8650",    57, 75, 8},           {"SA8620P",   67, 75, 8},           {"QCS8300",   82, 75, 8},
    {"QCS8275",   82, 75, 8},
    {"SM8750",    69, 79, 8},           {"SXR2330P",  75, 79, 8},
    {"SA8797",    72, 81, 16},          {"SM8850",    87, 81, 8},           {"SC8480XP",  88, 81, 8},
    {"SAR2230P",  95, 81, 4, NO_FP16},  {"SW6100",    96, 81, 4, NO_FP16},  {"SM8845",    97, 81, 8},
    {"SM8975",   103, 85, 12},          {"SM8950",   113, 85, 8},
};
/* clang-format on */

const hx_soc *hx_soc_at(size_t index) { return index < HX_COUNT(socs) ? &socs[index] : NULL; }

static const hx_soc *find_soc(const hx_soc *wanted) {
    for (size_t i = 0; i < HX_COUNT(socs); i++)
        if (wanted->name ? strcasecmp(wanted->name, socs[i].name) == 0 : wanted->id == socs[i].id) return &socs[i];
    return NULL;
}

hx_soc hx_soc_of_device(int id, int htp_version, int vtcm_mb) {
    const hx_soc *known = find_soc(&(hx_soc){.id = id});
    bool lacks_fp16 = (known && known->lacks_fp16) || (htp_version && htp_version < HX_FIRST_HTP_WITH_FP16);
    return (hx_soc){known ? known->name : NULL, id, htp_version, vtcm_mb, lacks_fp16};
}

static hx_status fail_unknown(const char *name, hx_error *error) {
    enum { NEAR = 2 };
    int nearest = NEAR + 1;
    for (size_t i = 0; i < HX_COUNT(socs); i++) {
        int distance = hx_edit_distance(name, socs[i].name);
        if (distance < nearest) nearest = distance;
    }
    hx_error_set(error, HX_BAD_ARGUMENT, "unknown SoC '%s'. %s:", name, nearest <= NEAR ? "Near it" : "Known ones");
    for (size_t i = 0; i < HX_COUNT(socs); i++)
        if (nearest > NEAR || hx_edit_distance(name, socs[i].name) == nearest)
            hx_error_append(error, " %s", socs[i].name);
    hx_error_append(error, ". For any other chip, give --soc-id and --htp-version");
    return HX_BAD_ARGUMENT;
}

hx_status hx_soc_resolve(const hx_soc *wanted, hx_soc *out_soc, hx_error *error) {
    if (wanted->id < 0 || wanted->htp_version < 0 || wanted->vtcm_mb < 0)
        return hx_fail(error, HX_BAD_ARGUMENT, "an SoC's id, HTP version and VTCM size cannot be negative");
    const hx_soc *known = find_soc(wanted);
    if (!known && !(wanted->id && wanted->htp_version)) {
        if (wanted->name) return fail_unknown(wanted->name, error);
        return hx_fail(error, HX_BAD_ARGUMENT, "no known SoC has the id %d: give its --htp-version too", wanted->id);
    }
    *out_soc = known ? *known : (hx_soc){.name = wanted->name ? wanted->name : "custom"};
    if (wanted->id) out_soc->id = wanted->id;
    if (wanted->htp_version) out_soc->htp_version = wanted->htp_version;
    if (wanted->vtcm_mb) out_soc->vtcm_mb = wanted->vtcm_mb;
    return HX_OK;
}
