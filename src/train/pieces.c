/* Shares a pass over all the parameters among the session's threads. */
#include "cpu/pool.h"
#include "train/trainer.h"

#define FEWEST_SHARED_ELEMENTS 65536

typedef struct pass {
    hx_parameter_piece *pieces;
    hx_piece_fn *function;
    const void *user;
} pass;

static void run_pieces(const void *context, int thread, int64_t first, int64_t end) {
    (void)thread;
    const pass *p = context;
    for (int64_t i = first; i < end; i++) p->pieces[i].result = p->function(&p->pieces[i], p->user);
}

void hx_for_each_piece(hx_trainer *trainer, hx_piece_fn *function, const void *user) {
    pass p = {trainer->pieces.items, function, user};
    if (trainer->element_count >= FEWEST_SHARED_ELEMENTS)
        hx_cpu_pool_run(trainer->session->pool, run_pieces, &p, (int64_t)trainer->pieces.count, 1);
    else
        run_pieces(&p, 0, 0, (int64_t)trainer->pieces.count);
}
