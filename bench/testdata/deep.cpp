// 500 threads, each asleep at its own depth of up to 1,000 frames.
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <thread>

static const int threads = 500;
static std::atomic<int> arrived;

[[gnu::noinline]] static int descend(int depth) {
  if (depth == 0) {
    if (++arrived == threads) std::fputs("ready\n", stderr);
    return pause();
  }
  volatile int below = descend(depth - 1);  // no tail call
  return below;
}

int main() {
  for (int i = 1; i <= threads; i++) std::thread(descend, 2 * i).detach();
  pause();
}
