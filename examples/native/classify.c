/* Scores a made-up image with a compiled model. From the root of the repository:
 *
 *   tensorkiln compile examples/tiny_convnet --input-shape image=1,28,28,1 --name digits -o digits.o
 *   cc examples/native/classify.c digits.o -I. -lm -o classify && ./classify
 */
#include <stdalign.h>
#include <stdio.h>

#include "digits.h"

static alignas(64) char workspace[DIGITS_WORKSPACE_SIZE];

int main(void) {
  static float image[28][28];
  float scores[10];
  for (int row = 4; row < 24; row++) image[row][14] = 1;

  const void *inputs[] = {image};
  void *outputs[] = {scores};
  if (digits_run(inputs, outputs, workspace) != 0) return 1;

  for (int digit = 0; digit < 10; digit++) printf("%d %f\n", digit, scores[digit]);
  return 0;
}
