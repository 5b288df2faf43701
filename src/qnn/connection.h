/* Loads Qualcomm's libraries into this process, as happens on a device and in the worker.
 *
 * QNN keeps process-wide state, and its log callback has no user pointer. So there is one reference-counted connection,
 * which all programs share. */
#ifndef HX_QNN_CONNECTION_H
#define HX_QNN_CONNECTION_H

#include "base/file.h"
#include "ir/module.h"
#include "qnn/abi.h"

typedef struct hx_qnn_versions {
    char qairt[32], api[32];
} hx_qnn_versions;

typedef struct hx_qnn {
    const qnn_interface *api;
    const qnn_system_interface *system;
    qnn_handle log, backend, device;
    hx_qnn_versions versions;
    int soc_id, htp_version, vtcm_mb; /* of a real chip; 0 on the emulator */
} hx_qnn;

typedef struct hx_qnn_settings {
    const char *folder;                  /* where QNN's libraries are */
    int soc_id;                          /* the SoC to compile for or emulate; 0 for the device's own */
    void (*on_remark)(const char *line); /* optional: receives the log lines that are not errors */
} hx_qnn_settings;

/* Starts the back end, and reads the versions and the chip. That needs no stub or skel. */
hx_status hx_qnn_connect(const hx_qnn_settings *settings, const hx_qnn **out_qnn, hx_error *error);
/* Opens the NPU, unless it is open already. Contexts need that. */
hx_status hx_qnn_open_device(hx_error *error);
void hx_qnn_disconnect(void);
/* Adds `change` to the number of programs that want the CPU to poll for the NPU's results, and returns the sum. */
int hx_qnn_count_pollers(int change);
bool hx_has_op_package(hx_op_packages packages, bool for_dsp);
/* Registers an op package for the life of the connection. Registering the same package again succeeds. */
hx_status hx_qnn_register(const hx_qnn *qnn, const hx_op_package *package, hx_error *error);

/* Turns the result of a QNN call into a status. On failure the message is "QNN could not `action`", with the code's
 * meaning and the errors that QNN has logged since the last check. */
hx_status hx_qnn_check(qnn_result result, const char *action, hx_error *error);

static inline unsigned hx_qnn_code(qnn_result result) { return (unsigned)(result & 0xffff); }

#endif
