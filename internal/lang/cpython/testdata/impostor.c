// Has the symbols of the CPython given by -DVERSION, and nonsense behind them.
#include <stdio.h>
#include <string.h>
#include <unistd.h>

const unsigned long Py_Version = VERSION;
unsigned char _PyRuntime[4096];
void _PyEval_EvalFrameDefault(void) {}

int main(void) {
  memset(_PyRuntime, 0x41, sizeof _PyRuntime);
  puts("{}");
  fflush(stdout);
  for (;;) pause();
}
