/* A pool for NAME_run_parallel, made of OpenMP's threads. Compile with -fopenmp, and pass
 *
 *   tensorkiln_pool pool = {threads, run_on_threads, NULL};
 *
 * Any pool with a parallel loop will do. A model hands it a task per layer, so its threads should spin briefly before
 * they sleep, as OpenMP's do.
 */
#include <stddef.h>

void run_on_threads(void *context, size_t count, void (*task)(void *, size_t), void *argument) {
  (void)context;
#pragma omp parallel for num_threads(count) schedule(static)
  for (size_t i = 0; i < count; i++) task(argument, i);
}
