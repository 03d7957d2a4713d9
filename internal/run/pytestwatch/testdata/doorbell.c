/* Waits, spinning, for a doorbell that nobody rings. Built as a program and as a library. */
static volatile int doorbell;

__attribute__((noipa)) void await_doorbell(void) {
  while (!doorbell) {
  }
}

int main(void) {
  await_doorbell();
  return 0;
}
