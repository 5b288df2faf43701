#include "npu/partition/spot_checks.h"

#include <math.h>

#include "qnn/emulator_time.h"
#include "verify/random.h"

/* A block under test includes up to this many nodes before and after its untested nodes, since QNN fuses neighbours. */
#define CONTEXT_NODES 3
#define LONGEST_BLOCK_S 10.0
/* An argmax or top-k over fewer elements needs no test of its own, since its indices fit in any type. */
#define SHORTEST_RANKING 128
#define LONGEST_RANKING_S 2.0

static uint64_t hash_type(const hx_type *type, uint64_t seed) {
    return hx_hash(type->shape.dims, (size_t)type->shape.rank * sizeof(int64_t), seed + type->dtype);
}

/* Hashes the op, attributes, equivalent form and types of a node, and of its producers back to `depth` steps. Weights
 * and encodings are left out, so that a model's repeated layers get the same hash. */
static uint64_t hash_node(const hx_placement *p, const hx_node *node, int depth) {
    uint64_t hash = hx_attr_hash(node->op, &node->attr, node->op + (uint64_t)p->nodes[node->id].form * HX_OP_COUNT);
    for (int i = 0; i < node->input_count; i++) {
        const hx_node *producer = node->in[i]->producer;
        hash = hash_type(&node->in[i]->type, hash + (depth && producer ? hash_node(p, producer, depth - 1) : 0));
    }
    return hash_type(&node->out[0]->type, hash);
}

static uint64_t block_key(const hx_examination *exam, size_t place) {
    return hash_node(exam->placement, exam->run.nodes[place], 2);
}

/* Grows a block from `first`, and marks its nodes tested. Stops at the time limit, or when only tested nodes follow. */
static hx_status extend_block(hx_spot_checks *checks, const hx_examination *exam, size_t first, size_t *out_end,
                              double *out_seconds, hx_error *error) {
    size_t end = first;
    *out_seconds = 0;
    for (size_t last_new = first; end < exam->run.count && end <= last_new + CONTEXT_NODES; end++) {
        double seconds = hx_emulator_seconds(exam->run.nodes[end]);
        if (end > first && *out_seconds + seconds > fmin(LONGEST_BLOCK_S, checks->seconds_left)) break;
        *out_seconds += seconds;
        if (hx_table_get(&checks->passed, block_key(exam, end)) == checks) continue;
        last_new = end;
        if (!hx_table_put(&checks->passed, block_key(exam, end), checks)) return hx_fail_memory(error);
    }
    *out_end = end;
    return HX_OK;
}

/* Extends a block backwards, for as long as the added nodes cost no more emulator time than the block itself. */
static size_t add_context(const hx_examination *exam, size_t first, double *seconds) {
    double most = fmax(2 * *seconds, 0.1);
    for (int step = 0; step < CONTEXT_NODES && first > 0; step++, first--) {
        if (*seconds + hx_emulator_seconds(exam->run.nodes[first - 1]) > most) break;
        *seconds += hx_emulator_seconds(exam->run.nodes[first - 1]);
    }
    return first;
}

/* Tests and repairs a block, if time remains. A failed block is unmarked, so that its repeats are repaired too. */
static hx_status check_block(hx_spot_checks *checks, hx_examination *exam, size_t first, size_t end, double seconds,
                             hx_error *error) {
    if (seconds > checks->seconds_left) {
        exam->placement->skipped_blocks++;
        return HX_OK;
    }
    uint64_t *keys = HX_NEW(&exam->arena, uint64_t, end - first);
    if (!keys) return hx_fail_memory(error);
    for (size_t i = first; i < end; i++) keys[i - first] = block_key(exam, i);
    bool failed;
    HX_TRY(hx_examine_run(exam, hx_subrun(exam->run, add_context(exam, first, &seconds), end), &failed, error));
    exam->placement->emulated_blocks++;
    if (!failed) checks->seconds_left -= seconds;
    for (size_t i = 0; failed && i < end - first; i++)
        if (!hx_table_put(&checks->passed, keys[i], exam)) return hx_fail_memory(error);
    return HX_OK;
}

hx_status hx_check_blocks(hx_spot_checks *checks, hx_examination *exam, hx_error *error) {
    for (size_t first = 0, end = 0; first < exam->run.count; first = end) {
        end = first + 1;
        if (hx_table_get(&checks->passed, block_key(exam, first)) == checks) continue;
        double seconds;
        HX_TRY(extend_block(checks, exam, first, &end, &seconds, error));
        HX_TRY(check_block(checks, exam, first, end, seconds, error));
    }
    return HX_OK;
}

/* Fills the operand of an argmax or top-k with noise, and puts the elements that it must select at the last indices. */
static void plant_winners(const hx_node *node, void *data) {
    const hx_value *scores = node->in[0];
    const hx_quant *quant = scores->type.quant;
    int axis = node->attr.select.axis;
    int64_t length = hx_dim(scores, axis), inner = hx_shape_span(&scores->type.shape, axis + 1, hx_rank(scores));
    int64_t winners = node->op == HX_OP_TOPK ? node->attr.select.k : 1, lowest = 0, highest = 0;
    if (quant) hx_quant_limits(quant, &lowest, &highest);
    uint64_t random = 0;
    for (int64_t i = 0; i < hx_count(scores); i++) {
        int64_t rank = length - 1 - i / inner % length;
        double level = rank < winners ? 1 - 0.5 * (double)rank / (double)winners : 0.25 * hx_random_unit(&random);
        if (node->attr.select.smallest) level = 1 - level;
        if (quant)
            hx_store_int(quant->storage, data, (size_t)i, lowest + (int64_t)(level * (double)(highest - lowest)));
        else
            ((float *)data)[i] = (float)level;
    }
}

static hx_status check_ranking(hx_examination *whole, size_t place, bool *out_failed, hx_error *error) {
    hx_node_run alone = hx_subrun(whole->run, place, place + 1);
    const hx_value *scores = alone.nodes[0]->in[0];
    hx_examination exam;
    hx_status status = hx_examination_init(&exam, whole->warnings, whole->placement, alone, &whole->prediction, error);
    void *data = HX_NEW(&exam.arena, char, hx_bytes(scores));
    if (data) plant_winners(alone.nodes[0], data);
    if (status == HX_OK) status = data ? hx_examination_give(&exam, scores, data, error) : hx_fail_memory(error);
    if (status == HX_OK) status = hx_examine_run(&exam, alone, out_failed, error);
    whole->changed |= exam.changed;
    hx_examination_free(&exam);
    return status;
}

hx_status hx_check_rankings(hx_spot_checks *checks, hx_examination *exam, hx_error *error) {
    for (size_t i = 0; i < exam->run.count; i++) {
        const hx_node *node = exam->run.nodes[i];
        if (node->op != HX_OP_ARGMAX && node->op != HX_OP_TOPK) continue;
        uint64_t key = ~hash_node(exam->placement, node, 0);
        if (hx_real_dtype(&node->in[0]->type) != HX_F32 || hx_is_constant(node->in[0]) ||
            hx_dim(node->in[0], node->attr.select.axis) < SHORTEST_RANKING ||
            hx_emulator_seconds(node) > LONGEST_RANKING_S || hx_table_get(&checks->passed, key))
            continue;
        bool failed;
        HX_TRY(check_ranking(exam, i, &failed, error));
        if (!failed && !hx_table_put(&checks->passed, key, checks)) return hx_fail_memory(error);
    }
    return HX_OK;
}
