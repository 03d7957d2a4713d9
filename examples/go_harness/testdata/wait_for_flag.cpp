// Spins on a flag that nothing sets.
#include <atomic>

static std::atomic<bool> loaded;

static void wait_until_loaded() {
  while (!loaded.load(std::memory_order_acquire)) {
  }
}

int main() { wait_until_loaded(); }
