// A STAND-IN for the HIP runtime, so that the example hangs on any machine. No GPU is involved.
// It imitates one real failure: the first launch loads the kernel's code object,
// and spins on a completion flag that the device never sets.
#pragma once

#include <atomic>

namespace stand_in {

class CodeObject {
 public:
  [[gnu::noinline]] void load() {
    while (!loaded_.load(std::memory_order_acquire)) {
    }
  }

 private:
  std::atomic<bool> loaded_{false};
};

[[gnu::noinline]] inline bool launch(void (*kernel)(int *), int *argument) {
  static CodeObject code_object;
  code_object.load();
  kernel(argument);
  return true;
}

}  // namespace stand_in
