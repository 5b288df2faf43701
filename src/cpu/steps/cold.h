#ifndef HX_CPU_STEPS_COLD_H
#define HX_CPU_STEPS_COLD_H

/* Marks a function that runs only while planning, so that it and its helpers are compiled for size. */
#define HX_PLANS __attribute__((cold))

#endif
