#include "cpu/cores.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/number.h"
#include "base/temporary.h"

/* Linux's rating of a core's speed at its highest clock, on which the fastest core has 1024. 0 if unknown. */
static int capacity_of(const char *folder, int core) {
    char path[HX_MAX_PATH], text[8] = "";
    (void)snprintf(path, sizeof path, "%s/cpu%d/cpu_capacity", folder, core);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    return length > 0 ? (int)strtol(text, NULL, 10) : 0;
}

int hx_count_fast_cores(const char *folder, const cpu_set_t *allowed) {
    int capacities[CPU_SETSIZE], count = 0, greatest = 0, fast = 0;
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, allowed)) continue;
        int capacity = capacities[count++] = capacity_of(folder, core);
        if (capacity <= 0) return CPU_COUNT(allowed);
        greatest = HX_MAX(greatest, capacity);
    }
    for (int i = 0; i < count; i++) fast += 2 * capacities[i] >= greatest;
    return fast;
}
