// Holds an NVIDIA GPU for a few seconds while the host waits for it, then ends by itself.
// usage: stall spin|block
#include <cstdio>
#include <cstring>

__global__ void count_down(long long cycles) {
  for (long long until = clock64() + cycles; clock64() < until;) __nanosleep(500);
}

__attribute__((noinline)) bool run_step() {
  count_down<<<4, 32>>>(14'000'000'000LL);  // 7 s at 2 GHz
  std::puts("launched");
  std::fflush(stdout);
  return cudaStreamSynchronize(nullptr) == cudaSuccess;
}

int main(int argc, char **argv) {
  if (argc > 1 && std::strcmp(argv[1], "block") == 0) cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);
  return run_step() ? 0 : 1;
}
