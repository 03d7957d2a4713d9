// The smallest check that an AMD GPU runs kernels: hipcc -g hip_simple_check.hip -o hip_simple_check
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

__global__ void write_answer(int *answer) { *answer = 42; }

static void check(hipError_t error, const char *call) {
  if (error == hipSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, hipGetErrorString(error));
  std::exit(1);
}

int main() {
  int answer = 0, *on_device = nullptr;
  check(hipMalloc(&on_device, sizeof answer), "hipMalloc");
  std::puts("launching write_answer");
  std::fflush(stdout);
  write_answer<<<1, 1>>>(on_device);
  check(hipDeviceSynchronize(), "hipDeviceSynchronize");
  check(hipMemcpy(&answer, on_device, sizeof answer, hipMemcpyDeviceToHost), "hipMemcpy");
  std::printf("answer: %d\n", answer);
  return answer == 42 ? 0 : 1;
}
