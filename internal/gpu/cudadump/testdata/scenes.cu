// The kernels of the recorded dumps. Each stall ends by itself. usage: scenes NAME SECONDS
// The dumps hold this file's line numbers, so a change here calls for a new recording.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>

using Time = unsigned long long;

__device__ __forceinline__ Time nanoseconds() {
  Time t;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(t));
  return t;
}

__device__ __noinline__ void await_ticket(volatile int *ticket, Time patience) {
  Time end = nanoseconds() + patience;
  while (*ticket == 0 && nanoseconds() < end) continue;
}

__device__ __noinline__ int take_turn(int *ticket, Time patience) {
  await_ticket(ticket, patience);
  return ticket[1];
}

template <typename T>
__global__ void reduce_tiles(T *ticket, Time patience) {
  int turn = 0;
  if (blockIdx.x == 1 && blockIdx.y == 2 && threadIdx.x / 32 == 1) turn = take_turn(ticket, patience);
  __syncthreads();
  ticket[2 + threadIdx.x] = turn;
}

__global__ void poll(int *ticket, Time patience) { await_ticket(ticket, patience); }

__device__ __forceinline__ int fetch(const int *table, long long row) { return table[row]; }

__global__ void gather(int *table, long long row) {
  int value = fetch(table, row);
  table[threadIdx.x] = value * 3 + 1;
}

__global__ void store_and_leave(int *table, long long row) { table[row] = 1; }

__global__ void check_rows(int *table, int rows) {
  assert(threadIdx.x < rows);
  table[threadIdx.x] = 1;
}

__global__ void give_up(int *table) {
  if (table[0] == 0) __trap();
  table[1] = 1;
}

int main(int, char **argv) {
  std::string scene = argv[1];
  Time patience = Time(atof(argv[2]) * 1e9);
  int *table;
  if (cudaMalloc(&table, 4096) != cudaSuccess || cudaMemset(table, 0, 4096) != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess) return 2;
  cudaStream_t one, two;
  cudaStreamCreate(&one), cudaStreamCreate(&two);
  if (scene == "straggler") reduce_tiles<<<dim3(2, 3), 96>>>(table, patience);
  if (scene == "streams") poll<<<1, 1, 0, one>>>(table, patience), poll<<<2, 32, 0, two>>>(table, patience);
  if (scene == "gather") gather<<<1, 4>>>(table, 1LL << 38);
  if (scene == "store") store_and_leave<<<1, 1>>>(table, 1LL << 38);
  if (scene == "assert") check_rows<<<1, 4>>>(table, 3);
  if (scene == "trap") give_up<<<1, 1>>>(table);
  puts("launched"), fflush(stdout);
  if (scene == "idle") usleep(patience / 1000);
  cudaError_t error = cudaDeviceSynchronize();
  if (error != cudaSuccess) fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
  return error != cudaSuccess;
}
