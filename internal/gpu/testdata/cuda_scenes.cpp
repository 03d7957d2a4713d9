// cuda_scenes NAME: a program that waits in cuda_standin.c.
#include <sys/prctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

extern "C" int cuCtxSynchronize(), cuStreamQuery(), cuLaunchKernel(double seconds), cuLaunchHostFunc(void (*)(void *), void *);

#define SCENE [[gnu::noipa]] void
constexpr double forever = 1e6;

static void ready() { std::fputs("ready\n", stderr); }

SCENE repeat(double seconds) {
  for (long step = 0; step < 1000000000; step++) {
    cuLaunchKernel(seconds);
    if (step == 0) ready();
    cuCtxSynchronize();
  }
}

// Another thread keeps changing the waiter's variables.
SCENE stall_beside_a_counter() {
  std::atomic<long> ticks{0};
  std::thread([&] {
    for (;; usleep(2000)) ticks++;
  }).detach();
  cuLaunchKernel(forever);
  ready();
  cuCtxSynchronize();
  std::printf("%ld\n", ticks.load());
}

SCENE poll_the_stream() {
  cuLaunchKernel(forever);
  for (ready(); cuStreamQuery();) usleep(50000);
}

// The query is not in the loop.
SCENE poll_a_file() {
  for (ready(); access("/no/such/file", F_OK) != 0;) usleep(1000);
  if (cuStreamQuery()) std::puts("busy");
}

SCENE await_a_file() {
  while (access("/no/such/file", F_OK) != 0) usleep(1000);
}

// The query is in a loop, but the thread never comes back to it.
SCENE stall_inside_a_poll(bool naps) {
  cuLaunchKernel(forever);
  for (ready(); cuStreamQuery();) {
    if (naps) await_a_file();
    for (volatile bool done = false; !done;) {}
  }
}

// nvcc wraps each kernel in two functions like these.
SCENE __device_stub__Z5scalev() {
  if (cuLaunchKernel(forever)) std::puts("failed");
}
SCENE scale() {
  __device_stub__Z5scalev();
  std::fflush(stdout);
}
SCENE fill_the_queue() {
  scale();
  ready();
  scale();
  std::puts("launched");
}

static std::mutex results;
SCENE record_result(void *) {
  ready();
  std::lock_guard<std::mutex> held(results);
}
SCENE wait_under_the_lock() {
  std::lock_guard<std::mutex> held(results);
  cuLaunchHostFunc(record_result, nullptr);
  cuCtxSynchronize();
}

int main(int, char **argv) {
  std::string scene = argv[1];
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // the tests attach
  if (scene == "short_kernels") repeat(0.01);
  if (scene == "long_kernels") std::thread(repeat, 0.2).join();
  if (scene == "stall") stall_beside_a_counter();
  if (scene == "query") poll_the_stream();
  if (scene == "no_query") cuStreamQuery(), poll_a_file();
  if (scene == "inner_nap" || scene == "inner_spin") stall_inside_a_poll(scene == "inner_nap");
  if (scene == "full") fill_the_queue();
  if (scene == "callback") wait_under_the_lock();
}
