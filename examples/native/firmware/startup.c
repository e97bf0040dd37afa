/* What a Cortex-M needs before `main`. A vendor's start-up code does the same, but must also enable the FPU. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define CPACR REGISTER(0xE000ED88)
#define TICKS_PER_PERIOD (1u << 24)

/* From board.ld. */
extern char data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
/* From newlib's semihosting library. */
void initialise_monitor_handles(void);
int main(void);

static volatile uint32_t periods;

static void count_period(void) { periods++; }

/* The ticks of the processor's clock since the start. */
uint64_t clock_ticks(void) {
  uint32_t before, left;
  do {
    before = periods;
    left = SYST_CVR;
  } while (before != periods);
  return (uint64_t)before * TICKS_PER_PERIOD + (TICKS_PER_PERIOD - left) % TICKS_PER_PERIOD;
}

void reset(void) {
#if __ARM_ARCH >= 7
  /* The FPU and Helium are off after a reset. A core without them ignores this. */
  CPACR |= 0xFu << 20;
  __asm__ volatile("dsb\n isb");
#endif
  memcpy(data_start, data_image, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  SYST_RVR = TICKS_PER_PERIOD - 1;
  SYST_CVR = 0;
  SYST_CSR = 7;
  initialise_monitor_handles();
  exit(main());
}

static void fault(void) { _Exit(100); }

/* newlib's `exit` calls it. */
void _fini(void) {}

__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*handlers[15])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault, [14] = count_period}};
