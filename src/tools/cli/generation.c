#include "tools/cli/generation.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "formats/json.h"

double cli_token_rate(size_t tokens, double milliseconds) {
    return milliseconds > 0 ? 1000 * (double)tokens / milliseconds : 0;
}

void cli_add_outcome(hx_buffer *json, const hx_generation *result, hx_engine engine) {
    hx_json_add_text(json, "stop_reason", hx_stop_name(result->stop));
    hx_json_add_text(json, "language", result->language);
    hx_json_add_int(json, "prefilled", (int64_t)result->prefilled);
    hx_json_add_int(json, "decoded", (int64_t)result->decoded);
    hx_json_add_real(json, "prefill_ms", result->prefill_ms);
    hx_json_add_real(json, "decode_ms", result->decode_ms);
    hx_json_add_real(json, "prefill_tokens_per_second", cli_token_rate(result->prefilled, result->prefill_ms));
    hx_json_add_real(json, "decode_tokens_per_second", cli_token_rate(result->decoded, result->decode_ms));
    hx_json_add_text(json, "measured_on", hx_engine_name(engine));
}

void cli_read_outcome(const hx_json *json, const hx_generation_settings *settings, hx_generation *result,
                      hx_engine *out_engine) {
    for (hx_stop stop = HX_STOP_END; stop <= HX_STOP_CANCELLED; stop++)
        if (hx_json_member_is(json, "stop_reason", hx_stop_name(stop))) result->stop = stop;
    for (hx_engine engine = HX_ENGINE_CPU; engine <= HX_ENGINE_DEVICE; engine++)
        if (hx_json_member_is(json, "measured_on", hx_engine_name(engine))) *out_engine = engine;
    const hx_language *language = hx_find_language(&settings->speech, hx_json_text(hx_json_member(json, "language")));
    result->language = language ? language->code : NULL;
    result->prefilled = (size_t)hx_json_int(hx_json_member(json, "prefilled"));
    result->decoded = (size_t)hx_json_int(hx_json_member(json, "decoded"));
    result->prefill_ms = hx_json_real(hx_json_member(json, "prefill_ms"));
    result->decode_ms = hx_json_real(hx_json_member(json, "decode_ms"));
}

hx_status cli_print_now(const char *text, size_t size, hx_error *error) {
    if (fwrite(text, 1, size, cli_results()) == size && fflush(cli_results()) == 0) return HX_OK;
    if (errno == EPIPE) return hx_fail(error, HX_CANCELLED, "nothing reads standard output");
    return hx_fail(error, HX_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
}
