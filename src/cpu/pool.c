/* A job is cut into pieces. Each thread gets the same share of every job, so the rows that it wrote last are still in
 * its own cache. A thread that finishes its share steals pieces from the end of other threads' shares.
 *
 * There is no barrier. The caller waits for pieces, never for threads, so a worker that is asleep, slow or without a
 * core costs nothing unless it holds a piece. An idle thread spins, then yields, then sleeps. */
#include "cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cpu/cores.h"

#define MAX_THREADS 1024
#define MAX_PIECES_PER_THREAD 8
#define SPINS_BEFORE_YIELDING 512 /* a few microseconds, which is the usual gap between two steps */
#define WAKEFUL_MS 0.5

/* A share packs a thread's range of unclaimed pieces in one word: `first` in the low half, `end` in the high half. */
#define SHARE_END_SHIFT 16
#define SHARE_FIRST_MASK 0xffffU

typedef struct pool_thread {
    alignas(HX_ALIGNMENT) atomic_uint share;
    hx_cpu_pool *pool;
    pthread_t handle;
} pool_thread;

/* A count that threads can wait on. */
typedef struct signal_count {
    alignas(HX_ALIGNMENT) atomic_uint count;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} signal_count;

struct hx_cpu_pool {
    signal_count jobs_posted, pieces_done;
    atomic_bool stopping;
    const hx_host *host;
    int thread_count;

    /* The current job. Only a thread that holds a piece may read these members, since then the job cannot end. */
    hx_cpu_job_fn *job;
    const void *context;
    int64_t units, pieces;

    pool_thread threads[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static void advance(signal_count *signal, unsigned amount) {
    atomic_fetch_add(&signal->count, amount);
    if (atomic_load(&signal->sleepers) == 0) return;
    pthread_mutex_lock(&signal->mutex);
    pthread_cond_broadcast(&signal->changed);
    pthread_mutex_unlock(&signal->mutex);
}

static void await_change(signal_count *signal, unsigned seen) {
    for (int i = 0; i < SPINS_BEFORE_YIELDING; i++) {
        if (atomic_load(&signal->count) != seen) return;
        relax();
    }
    for (double deadline = hx_now_ms() + WAKEFUL_MS; hx_now_ms() < deadline; sched_yield()) {
        if (atomic_load(&signal->count) != seen) return;
    }
    pthread_mutex_lock(&signal->mutex);
    atomic_fetch_add(&signal->sleepers, 1);
    while (atomic_load(&signal->count) == seen) pthread_cond_wait(&signal->changed, &signal->mutex);
    atomic_fetch_sub(&signal->sleepers, 1);
    pthread_mutex_unlock(&signal->mutex);
}

static bool claim_piece(pool_thread *owner, bool from_front, int64_t *out_piece) {
    unsigned share = atomic_load(&owner->share);
    for (;;) {
        unsigned first = share & SHARE_FIRST_MASK, end = share >> SHARE_END_SHIFT;
        if (first == end) return false;
        unsigned rest = from_front ? share + 1 : share - (1U << SHARE_END_SHIFT);
        *out_piece = from_front ? first : end - 1;
        if (atomic_compare_exchange_weak(&owner->share, &share, rest)) return true;
    }
}

static void work(hx_cpu_pool *pool, int thread) {
    unsigned done = 0;
    for (int i = 0; i < pool->thread_count; i++) {
        pool_thread *owner = &pool->threads[(thread + i) % pool->thread_count];
        for (int64_t piece; claim_piece(owner, i == 0, &piece); done++) {
            pool->job(pool->context, thread, pool->units * piece / pool->pieces,
                      pool->units * (piece + 1) / pool->pieces);
        }
    }
    if (done) advance(&pool->pieces_done, done);
}

static void *serve(void *argument) {
    pool_thread *self = argument;
    hx_cpu_pool *pool = self->pool;
    for (;;) {
        unsigned seen = atomic_load(&pool->jobs_posted.count);
        if (atomic_load(&pool->stopping)) return NULL;
        work(pool, (int)(self - pool->threads));
        await_change(&pool->jobs_posted, seen);
    }
}

void hx_cpu_pool_run(hx_cpu_pool *pool, hx_cpu_job_fn *job, const void *context, int64_t units, int64_t grain) {
    int64_t threads = pool->thread_count;
    if (threads == 1 || units == 1) {
        job(context, 0, 0, units);
        return;
    }
    int64_t per_thread = HX_MIN(HX_MAX(units / (threads * HX_MAX(grain, 1)), 1), MAX_PIECES_PER_THREAD);
    int64_t pieces = HX_MIN(threads * per_thread, units);
    pool->job = job;
    pool->context = context;
    pool->units = units;
    pool->pieces = pieces;

    unsigned finished = atomic_load(&pool->pieces_done.count) + (unsigned)pieces;
    for (int64_t i = 0; i < threads; i++) {
        unsigned first = (unsigned)HX_MIN(i * per_thread, pieces), end = (unsigned)HX_MIN(first + per_thread, pieces);
        atomic_store_explicit(&pool->threads[i].share, first | end << SHARE_END_SHIFT, memory_order_release);
    }
    advance(&pool->jobs_posted, 1);
    work(pool, 0);
    for (unsigned done; (done = atomic_load(&pool->pieces_done.count)) != finished;) {
        await_change(&pool->pieces_done, done);
    }
}

static int usable_cores(void) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? hx_count_fast_cores("/sys/devices/system/cpu", &allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)HX_MIN(HX_MAX(cores, 1), MAX_THREADS);
}

/* Returns the number of running threads, including the caller. Workers block signals, so the application gets them. */
static int start_workers(hx_cpu_pool *pool) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int running = 1;
    for (; running < pool->thread_count; running++) {
        pool_thread *thread = &pool->threads[running];
        thread->pool = pool;
        if (pthread_create(&thread->handle, NULL, serve, thread) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return running;
}

static void stop_and_free(hx_cpu_pool *pool, int running) {
    atomic_store(&pool->stopping, true);
    advance(&pool->jobs_posted, 1);
    for (int i = 1; i < running; i++) pthread_join(pool->threads[i].handle, NULL);
    signal_count *signals[] = {&pool->jobs_posted, &pool->pieces_done};
    for (size_t i = 0; i < HX_COUNT(signals); i++) {
        pthread_cond_destroy(&signals[i]->changed);
        pthread_mutex_destroy(&signals[i]->mutex);
    }
    hx_free(pool->host, pool);
}

hx_status hx_cpu_pool_create(const hx_host *host, int threads, hx_cpu_pool **out_pool, hx_error *error) {
    *out_pool = NULL;
    if (threads < 0 || threads > MAX_THREADS) {
        return hx_fail(error, HX_BAD_ARGUMENT, "cannot run on %d threads: give 1 to %d, or 0 for one on each core",
                       threads, MAX_THREADS);
    }
    if (threads == 0) threads = usable_cores();
    hx_cpu_pool *pool = hx_alloc_zeroed(host, 1, sizeof *pool + (size_t)threads * sizeof(pool_thread));
    if (!pool) return hx_fail_memory(error);
    pool->host = host;
    pool->thread_count = threads;
    pool->jobs_posted = (signal_count){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    pool->pieces_done = (signal_count){.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

    int running = start_workers(pool);
    if (running < threads) {
        stop_and_free(pool, running);
        return hx_fail(error, HX_NO_MEMORY, "the system would start only %d of %d threads: ask for fewer", running,
                       threads);
    }
    *out_pool = pool;
    return HX_OK;
}

int hx_cpu_pool_threads(const hx_cpu_pool *pool) { return pool->thread_count; }

void hx_cpu_pool_destroy(hx_cpu_pool *pool) {
    if (pool) stop_and_free(pool, pool->thread_count);
}
