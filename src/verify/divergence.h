/* Compares logits as the probabilities that they stand for. Their SQNR says little: adding one number to a whole row
 * changes no probability, and most of a vocabulary is too unlikely for its errors to matter. */
#ifndef HX_VERIFY_DIVERGENCE_H
#define HX_VERIFY_DIVERGENCE_H

#include "ir/type.h"

/* Sums over rows of logits. Start from a zeroed one. */
typedef struct hx_divergence {
    double kl;          /* the KL divergence of the program's probabilities from the reference's, in nats */
    double guessing_kl; /* the same for a program that gives every token the same probability */
    size_t rows, agreeing_rows;
    size_t sure_rows, missed_sure_rows; /* rows in which the reference is almost sure of its first choice */
} hx_divergence;

/* Adds one call. Both buffers have this float type, whose last axis is the vocabulary. */
void hx_divergence_add(hx_divergence *divergence, const hx_type *type, const void *expected, const void *actual);

static inline double hx_mean_kl(const hx_divergence *divergence) { return divergence->kl / (double)divergence->rows; }
/* The share of rows in which the program and the reference have the same first choice. */
static inline double hx_top1_agreement(const hx_divergence *divergence) {
    return (double)divergence->agreeing_rows / (double)divergence->rows;
}

/* The highest mean KL divergence that passes when the user sets no limit. */
double hx_default_kl_limit(const hx_divergence *divergence, bool is_quantized);
/* Whether the program's first choice differs too often where the reference is almost sure. */
bool hx_misses_sure_choices(const hx_divergence *divergence);

#endif
