// Blocks under inlined calls of several kinds. The tests read the marks at the ends of lines.
#include <unistd.h>

#define INLINE inline __attribute__((always_inline))

namespace {
INLINE void doze() {
  for (;;) pause();  // (anonymous namespace)::doze
}
}  // namespace

namespace device {
static INLINE void poll() {
  doze();  // device::poll
}

template <typename T>
struct Program {
  INLINE void awaitLoad() {
    poll();  // device::Program<int>::awaitLoad
  }
};

__attribute__((noinline)) void launch(bool announced) {
  if (announced) Program<int>().awaitLoad();  // device::launch
}
}  // namespace device

int main() {
  device::launch(write(1, "ready\n", 6) > 0);  // main
  return 1;
}
