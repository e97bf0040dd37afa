/* Runs a compiled model on each set of inputs in input.bin, and appends the outputs to output.bin. Where there are
 * pages, each block ends at one that cannot be touched. ports.h lists the sizes of the inputs and outputs. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model.h"
#include "ports.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
/* The workspace holds nothing from one call to the next. */
#define RUBBISH 0xA5

#ifdef __linux__
#include <sys/mman.h>

static char *allocate(size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
  char *start = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room > 0 && mprotect(start + page, room, PROT_READ | PROT_WRITE) != 0) exit(101);
  return start + page + room - size;
}
#else
static char *allocate(size_t size) {
  char *start = sbrk((ptrdiff_t)size + 64);
  if (start == (char *)-1) exit(101);
  return start + (-(uintptr_t)start & 63);
}
#endif

static char *allocate_aligned(size_t size) { return allocate((size + 63) / 64 * 64); }

#if THREADS > 1
#ifdef POOL
void POOL(void *context, size_t count, void (*task)(void *, size_t), void *argument);
#else
#define POOL run_backwards
/* The tasks may run in any order, so these go backwards. */
static void run_backwards(void *context, size_t count, void (*task)(void *, size_t), void *argument) {
  (void)context;
  while (count > 0) task(argument, --count);
}
#endif
static const tensorkiln_pool pool = {THREADS, POOL, NULL};
#define WORKSPACE_SIZE MODEL_PARALLEL_WORKSPACE_SIZE(THREADS)
#define RUN(...) model_run_parallel(__VA_ARGS__, &pool)
#else
#define WORKSPACE_SIZE MODEL_WORKSPACE_SIZE
#define RUN model_run
#endif

int main(void) {
  int source = open("input.bin", O_RDONLY), results = open("output.bin", O_WRONLY | O_CREAT | O_TRUNC, 0644);
  size_t workspace_size = WORKSPACE_SIZE;
  void *inputs[COUNT(input_sizes)], *outputs[COUNT(output_sizes)], *workspace = allocate_aligned(workspace_size);
  for (size_t at = 0; at < COUNT(inputs); at++) inputs[at] = allocate(input_sizes[at]);
  for (size_t at = 0; at < COUNT(outputs); at++) outputs[at] = allocate(output_sizes[at]);
#ifdef MODEL_STATE_SIZE
  void *state = allocate_aligned(MODEL_STATE_SIZE);
  model_reset(state);
#endif

  for (int call = 0; call < CALLS; call++) {
    for (size_t at = 0; at < COUNT(inputs); at++)
      if ((size_t)read(source, inputs[at], input_sizes[at]) != input_sizes[at]) return 102;
    memset(workspace, RUBBISH, workspace_size);
#ifdef MODEL_STATE_SIZE
    int status = RUN((const void *const *)inputs, outputs, workspace, state);
#else
    int status = RUN((const void *const *)inputs, outputs, workspace);
#endif
    if (status != 0) return status;
    for (size_t at = 0; at < COUNT(outputs); at++)
      if ((size_t)write(results, outputs[at], output_sizes[at]) != output_sizes[at]) return 103;
  }
  return 0;
}
