/* Firmware that runs a compiled model on a Cortex-M, with no operating system and no heap. docs/microcontrollers.md
 * has the commands.
 *
 * On QEMU, semihosting stands in for a sensor: each input comes from input.bin, and each output goes to output.bin.
 * On a board, replace `next_input` and `report`.
 */
#include <fcntl.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

/* From startup.c. */
uint64_t clock_ticks(void);

static alignas(64) char workspace[MODEL_WORKSPACE_SIZE + 1];
static alignas(8) char input[MODEL_INPUT_0_SIZE];
static alignas(8) char output[MODEL_OUTPUT_0_SIZE];
#ifdef MODEL_STATE_SIZE
static alignas(64) char state[MODEL_STATE_SIZE];
#endif

static int sensor, results;

static int next_input(void) { return read(sensor, input, sizeof input) == (int)sizeof input; }

static void report(uint64_t ticks) {
  write(results, output, sizeof output);
  printf("%lu ticks\n", (unsigned long)ticks);
}

int main(void) {
  const void *inputs[] = {input};
  void *outputs[] = {output};
  sensor = open("input.bin", O_RDONLY);
  results = open("output.bin", O_WRONLY | O_CREAT | O_TRUNC, 0644);
#ifdef MODEL_STATE_SIZE
  model_reset(state);
#endif

  while (next_input()) {
    uint64_t start = clock_ticks();
#ifdef MODEL_STATE_SIZE
    int status = model_run(inputs, outputs, workspace, state);
#else
    int status = model_run(inputs, outputs, workspace);
#endif
    if (status != 0) return status;
    report(clock_ticks() - start);
  }
  return 0;
}
