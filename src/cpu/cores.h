/* Tells a phone's fast cores from its little ones. A step would wait for the pieces that a little core holds. */
#ifndef HX_CPU_CORES_H
#define HX_CPU_CORES_H

#include <sched.h>

/* Counts the allowed cores that have at least half the capacity of the fastest of them. `folder` is laid out as
 * /sys/devices/system/cpu is. If it lacks any allowed core's capacity, they all count. */
int hx_count_fast_cores(const char *folder, const cpu_set_t *allowed);

#endif
