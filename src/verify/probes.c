#include "verify/probes.h"

#include <math.h>
#include <string.h>

#include "data/prelude.h"
#include "verify/input_uses.h"
#include "verify/random.h"

typedef enum probe_kind {
    FRESH,          /* inputs that are zeros or constant are filled with random numbers */
    FRESH_POSITIVE, /* the same, for a model that takes a root or a logarithm of them */
    FULL_MASKS,
    WINNER_LAST, /* each row's largest element is its last */
    SHUFFLED,    /* the same numbers in another order */
    KIND_COUNT
} probe_kind;

typedef struct input_facts {
    bool is_flat, is_zero;
    bool is_mask;     /* it holds only zeros and ones */
    hx_input_use use; /* probes do not change a position */
} input_facts;

typedef struct prober {
    const hx_graph *graph;
    void **sample;
    input_facts *facts;
    bool all_flat;
    probe_kind kinds[KIND_COUNT];
} prober;

static void store(const hx_value *input, void *data, size_t index, double number) {
    hx_convert(input->type.dtype, (char *)data + index * hx_dtype_size(input->type.dtype), HX_F64, &number, 1);
}

static void swap(const hx_value *input, void *data, size_t a, size_t b) {
    size_t size = hx_dtype_size(input->type.dtype);
    char *bytes = data, held[sizeof(double)];
    memcpy(held, bytes + a * size, size);
    memmove(bytes + a * size, bytes + b * size, size);
    memcpy(bytes + b * size, held, size);
}

static void describe_contents(const hx_value *input, const void *data, input_facts *facts) {
    bool is_equal = true, is_binary = true;
    double first = hx_count(input) ? hx_load_real(input->type.dtype, data, 0) : 0;
    for (size_t i = 0; i < (size_t)hx_count(input); i++) {
        double element = hx_load_real(input->type.dtype, data, i);
        is_equal &= element == first;
        is_binary &= element == 0 || element == 1;
    }
    facts->is_flat = is_equal;
    facts->is_zero = is_equal && first == 0;
    facts->is_mask = input->type.dtype == HX_BOOL || (is_binary && !is_equal && !facts->use.table_rows);
}

/* Whether to randomize an input whose elements are all equal. If others vary, a nonzero one is likely a setting. */
static bool needs_values(const prober *p, const hx_value *input) {
    const input_facts *facts = &p->facts[input->id];
    if (!input->use_count || !hx_count(input) || facts->use.is_position || !facts->is_flat) return false;
    if (input->type.dtype == HX_U8 || hx_has_float_dtype(input)) return facts->is_zero || p->all_flat;
    return facts->use.table_rows > 1 && (hx_count(input) > 1 || p->all_flat);
}

static void fill(const prober *p, const hx_value *input, bool is_positive, void *data, uint64_t *random) {
    const input_facts *facts = &p->facts[input->id];
    double level = hx_load_real(input->type.dtype, data, 0);
    for (size_t i = 0, count = (size_t)hx_count(input); i < count; i++) {
        double unit = hx_random_unit(random), number;
        if (facts->use.table_rows)
            number = i + 1 == count ? (double)facts->use.table_rows - 1 : floor(unit * (double)facts->use.table_rows);
        else if (!hx_has_float_dtype(input))
            number = floor(unit * (level == 1 ? 2 : 256));
        else
            number = level != 0 ? level * (0.5 + unit) : hx_noise(unit, is_positive);
        store(input, data, i, number);
    }
}

static void move_winners_last(const hx_value *input, void *data) {
    size_t width = (size_t)hx_dim(input, -1);
    for (size_t first = 0; first < (size_t)hx_count(input); first += width) {
        size_t best = first;
        for (size_t i = first; i < first + width; i++)
            if (hx_load_real(input->type.dtype, data, i) > hx_load_real(input->type.dtype, data, best)) best = i;
        swap(input, data, best, first + width - 1);
    }
}

static void change_input(const prober *p, probe_kind kind, const hx_value *input, void *data, uint64_t *random) {
    const input_facts *facts = &p->facts[input->id];
    if (needs_values(p, input)) fill(p, input, kind == FRESH_POSITIVE, data, random);
    if (facts->use.is_position) return;
    for (size_t i = 0; kind == FULL_MASKS && facts->is_mask && i < (size_t)hx_count(input); i++)
        store(input, data, i, 1);
    if (kind == WINNER_LAST && hx_has_float_dtype(input)) move_winners_last(input, data);
    for (size_t i = (size_t)hx_count(input); kind == SHUFFLED && i > 1; i--)
        swap(input, data, i - 1, (size_t)(hx_random_unit(random) * (double)i));
}

static hx_status read_probe(void *user, size_t index, void *const *inputs, hx_sample_info *info, hx_error *error) {
    (void)error;
    const prober *p = user;
    uint64_t random = index + 1;
    for (size_t i = 0; i < p->graph->input_count; i++) {
        memcpy(inputs[i], p->sample[i], hx_bytes(p->graph->inputs[i]));
        change_input(p, p->kinds[index], p->graph->inputs[i], inputs[i], &random);
    }
    info->starts_sequence = index == 1;
    return HX_OK;
}

bool hx_has_ranking(const hx_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->op == HX_OP_ARGMAX || graph->nodes[i]->op == HX_OP_TOPK) return true;
    return false;
}

static void choose_kinds(prober *p, hx_probes *out) {
    bool has_sparse_mask = false;
    for (size_t i = 0; i < p->graph->input_count; i++) {
        const hx_value *input = p->graph->inputs[i];
        const input_facts *facts = &p->facts[input->id];
        out->sample_is_flat |= needs_values(p, input);
        has_sparse_mask |= facts->is_mask && !facts->use.is_position && (facts->is_zero || !facts->is_flat);
    }
    size_t count = 0;
    if (out->sample_is_flat) p->kinds[count++] = FRESH;
    if (out->sample_is_flat) p->kinds[count++] = FRESH_POSITIVE;
    if (has_sparse_mask) p->kinds[count++] = FULL_MASKS;
    if (hx_has_ranking(p->graph)) p->kinds[count++] = WINNER_LAST;
    out->realistic_count = count;
    p->kinds[count++] = SHUFFLED;
    out->samples = hx_sample_set_of((hx_samples){sizeof(hx_samples), p, count, read_probe});
}

hx_status hx_make_probes(hx_arena *arena, const hx_graph *graph, const hx_sample_set *samples, hx_probes *out,
                         hx_error *error) {
    *out = (hx_probes){0};
    prober *p = HX_NEW(arena, prober, 1);
    if (!p) return hx_fail_memory(error);
    *p = (prober){graph, hx_buffers_for(arena, graph->inputs, graph->input_count),
                  HX_NEW(arena, input_facts, graph->value_count), true};
    const hx_input_use *uses = hx_find_input_uses(arena, graph);
    if (!p->sample || !p->facts || !uses) return hx_fail_memory(error);
    if (samples->count) HX_TRY(hx_read_sample(samples, 0, p->sample, NULL, error));
    for (size_t i = 0; i < graph->input_count; i++) {
        input_facts *facts = &p->facts[graph->inputs[i]->id];
        facts->use = uses[graph->inputs[i]->id];
        describe_contents(graph->inputs[i], p->sample[i], facts);
        p->all_flat &= facts->is_flat || facts->use.is_position;
    }
    choose_kinds(p, out);
    if (!samples->prelude) return HX_OK;
    out->samples.prelude = hx_prelude_copy(arena, samples->prelude);
    if (!out->samples.prelude) return hx_fail_memory(error);
    out->samples.prelude->opening_count = 1;
    return HX_OK;
}
