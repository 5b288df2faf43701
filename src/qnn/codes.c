#include "qnn/codes.h"

#include <stdlib.h>
#include <string.h>

static const struct {
    unsigned code;
    const char *text;
} meanings[] = {
    {1000, "this library or chip does not support the request"},
    {1002, "out of memory; while preparing, also any op that has no implementation or does not fit VTCM"},
    {1003, "the NPU's driver reported a fault"},
    {1004, "an argument is invalid"},
    {1005, "this process may not use the NPU"},
    {1006, "this QAIRT release does not support the chip"},
    {1007, "the DSP restarted, or cannot be reached"},
    {1008, "libQnnHtp, its stub and its skel come from different QAIRT releases: copy all three from one"},
    {1009, "this process has already loaded another copy of QNN: use one for all its parts"},
    {1010, "the NPU is busy, or out of resources"},
    {1011, "the DSP failed and cannot recover: restart the process"},
    {1100, "a general failure"},
    {3110, "HTP does not take this op with these types, shapes or parameters"},
    {4000, "the back end could not start"},
    {4005, "an op is unknown to this QAIRT release, or its package is not registered or did not load"},
    {4006, "the op package has no provider of that name"},
    {4007, "the op package could not be registered, as when it was built for another machine or QAIRT release"},
    {4008, "the op package's interface is of a version that this QAIRT release does not take"},
    {5000, "the context is invalid, as when it was compiled by a newer QAIRT than this one"},
    {5004, "the context was compiled by an incompatible QAIRT release: compile it again"},
    {5005, "the context could not be restored, as when it needs more VTCM or memory than the chip has"},
    {5006, "the prepared graph could not be measured for saving"},
    {5007, "the prepared graph could not be saved"},
    {5008, "the context was compiled for another chip"},
    {5010, "a context option is invalid"},
    {6000, "a graph's argument or option is invalid"},
    {6001, "the graph is no longer loaded"},
    {6002, "the context has no graph of that name"},
    {6004, "a tensor does not match the graph's"},
    {6005, "HTP does not take this op as it is configured"},
    {6007, "an op reads a tensor that nothing has produced"},
    {6020, "the graph could not be created"},
    {6021, "HTP could not optimize the graph"},
    {6022, "HTP could not finish preparing the graph"},
    {6031, "the run was aborted"},
    {6033, "the run timed out"},
    {7004, "a tensor's type, shape or encoding is invalid"},
    {7005, "HTP does not support a tensor's type, shape or encoding"},
    {8000, "a shared buffer's description is invalid"},
    {8001, "a shared buffer's handle is invalid"},
    {8002, "the memory is already registered"},
    {8003, "the NPU could not map the memory"},
    {8004, "the memory's shape or alignment does not suit the NPU"},
    {8005, "the NPU does not take this kind of memory"},
    {13000, "the power vote's handle is invalid"},
    {13001, "a power setting is invalid"},
    {13002, "this chip lacks that power setting"},
    {13003, "the power vote did not reach the DSP"},
    {13004, "this system takes no power votes"},
    {13005, "out of memory for the power vote"},
    {13006, "the power vote failed"},
    {14001, "the DSP did not load the skel, this user may not open /dev/fastrpc-cdsp, or the SoC is unknown to QNN"},
    {14002, "the NPU is not available"},
    {30002, "the context binary could not be read or written"},
    {30010, "the context binary is damaged, or from a newer QAIRT than this one"},
};

const char *hx_qnn_code_text(unsigned code) {
    for (size_t i = 0; i < HX_COUNT(meanings); i++)
        if (meanings[i].code == code) return meanings[i].text;
    return "an error code that hexcast does not know";
}

int hx_qairt_compare(const char *a, const char *b) {
    for (int part = 0; part < 2; part++) {
        char *a_end, *b_end;
        unsigned long a_number = strtoul(a, &a_end, 10), b_number = strtoul(b, &b_end, 10);
        if (a_number != b_number) return a_number < b_number ? -1 : 1;
        a = a_end + (*a_end == '.');
        b = b_end + (*b_end == '.');
    }
    return 0;
}

int hx_qairt_wheel(const char *release) {
    enum { FIRST_RELEASE = 47, LAST_RELEASE = 53, FIRST_WHEEL = 3 };
    long minor = strncmp(release, "2.", 2) == 0 ? strtol(release + 2, NULL, 10) : 0;
    return minor >= FIRST_RELEASE && minor <= LAST_RELEASE ? (int)minor - FIRST_RELEASE + FIRST_WHEEL : 0;
}

hx_status hx_check_qairt(const char *compiled_with, const char *here, hx_error *error) {
    if (hx_qairt_compare(compiled_with, here) <= 0) return HX_OK;
    hx_error_set(error, HX_VERSION_SKEW,
                 "the program was compiled with QAIRT %s, but the libraries here are the older %s. Use libraries of %s "
                 "or later, or compile again ",
                 compiled_with, here, compiled_with);
    if (hx_qairt_wheel(here))
        hx_error_append(error, "after `pip install " HX_QNN_WHEEL "==2.%d.0`", hx_qairt_wheel(here));
    else
        hx_error_append(error, "with --qnn naming that release's SDK");
    return HX_VERSION_SKEW;
}
