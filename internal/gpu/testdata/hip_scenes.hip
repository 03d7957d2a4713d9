// hip_scenes NAME: a HIP program that meets one kind of trouble on the stand-in driver.
// It prints "ready" just before the call that does not return.
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "../standin/orders.h"

#define CHECK(call) check(call, #call)
#define SCENE [[gnu::noinline]] static void

static void check(hipError_t error, const char *call) {
  if (error == hipSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, hipGetErrorString(error));
  std::_Exit(1);
}

static void ready() { std::fputs("ready\n", stderr); }

__global__ void innocent(long, int *out) { *out = 1; }
__global__ void other_stall(long, volatile int *flag) {
  while (!*flag) {}
}
namespace solver {
template <class T>
__global__ void await_flag(long, volatile T *flag) {
  while (!*flag) {}
}
}  // namespace solver

constexpr size_t big = 64 << 20;
static int *data;
static char *host;
static hipStream_t stream, second;
static hipEvent_t event;

static void launch_innocent(hipStream_t on, long order = ORDER_FINISH) { innocent<<<1, 64, 0, on>>>(order, data); }

// The kernel in question comes after one that finishes, and before three that wait.
static void launch(long order = ORDER_HANG) {
  launch_innocent(stream);
  solver::await_flag<int><<<dim3(120, 2), 256, 0, stream>>>(order, data);
  for (int i = 0; i < 3; i++) launch_innocent(stream);
}

static void stall() {
  launch();
  ready();
}

[[gnu::noinline]] static hipError_t finish(hipStream_t on) { return hipStreamSynchronize(on); }  // a tail call

SCENE through_a_pointer() {
  auto synchronize = reinterpret_cast<hipError_t (*)()>(dlsym(RTLD_DEFAULT, "hipDeviceSynchronize"));
  stall();
  CHECK(synchronize());
}

[[gnu::noinline]] static bool is_done() { return hipEventQuery(event) == hipSuccess; }

SCENE poll_rarely() {
  launch();
  CHECK(hipEventRecord(event, stream));
  for (ready(); !is_done();) std::this_thread::sleep_for(std::chrono::seconds(30));
}

SCENE fill_the_queue() {
  launch();
  for (int i = 0;; i++) {
    if (i == 3000) ready();
    launch_innocent(stream);
  }
}

SCENE wait_across_streams() {
  launch();
  CHECK(hipEventRecord(event, stream));
  CHECK(hipStreamWaitEvent(second, event, 0));
  launch_innocent(second);
  ready();
  CHECK(hipStreamSynchronize(second));
}

SCENE keep_busy(hipStream_t on) {
  for (;;) {
    launch_innocent(on, ORDER_SLOW);
    CHECK(hipStreamSynchronize(on));
  }
}

SCENE wait_behind_slow_work() {
  for (int i = 0; i < 3000; i++) launch_innocent(stream, ORDER_SLOW);
  CHECK(hipEventRecord(event, stream));
  CHECK(hipStreamWaitEvent(second, event, 0));
  ready();
  CHECK(hipStreamSynchronize(second));
}

SCENE wait_for_a_value() {
  void *flag;
  CHECK(hipExtMallocWithFlags(&flag, 8, hipMallocSignalMemory));
  CHECK(hipStreamWaitValue64(stream, flag, 7, hipStreamWaitValueEq, ~0ull));
  launch_innocent(stream);
  ready();
  CHECK(hipStreamSynchronize(stream));
}

static std::mutex results;
SCENE record_result(hipStream_t, hipError_t, void *) {
  ready();
  std::lock_guard<std::mutex> held(results);
}
SCENE await_signal(hipStream_t, hipError_t, void *) {
  ready();
  for (;;) pause();
}
SCENE spin_in_callback(hipStream_t, hipError_t, void *) {
  ready();
  for (volatile bool done = false; !done;) {}
}
SCENE wait_for_callback(hipStreamCallback_t callback) {
  std::lock_guard<std::mutex> held(results);
  CHECK(hipStreamAddCallback(stream, callback, nullptr, 0));
  launch_innocent(stream);
  CHECK(hipStreamSynchronize(stream));
}

SCENE wait_for_a_post() {
  static sem_t done;
  sem_init(&done, 0, 0);
  launch();
  CHECK(hipStreamAddCallback(stream, [](hipStream_t, hipError_t, void *) { sem_post(&done); }, nullptr, 0));
  ready();
  sem_wait(&done);
}

SCENE run_a_graph() {
  hipGraph_t graph;
  hipGraphExec_t runnable;
  CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  launch();
  CHECK(hipStreamEndCapture(stream, &graph));
  CHECK(hipGraphInstantiate(&runnable, graph, nullptr, nullptr, 0));
  CHECK(hipGraphLaunch(runnable, stream));
  ready();
  CHECK(hipStreamSynchronize(stream));
}

// 100 GB in mappings that cannot merge, with a page in use in each of the first thousands.
static void map_a_lot() {
  constexpr size_t size = 4 << 20;
  for (int i = 0; i < 25600; i++) {
    auto *at = static_cast<char *>(mmap(nullptr, size + 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    munmap(at + size, 4096);
    if (i < 4000) *at = 1;
  }
}

SCENE spin_on_the_host() {
  ready();
  for (volatile bool done = false; !done;) {}
}

SCENE fail(long order) {
  launch(order);
  CHECK(hipStreamSynchronize(stream));
}

static const std::map<std::string, void (*)()> scenes = {
    {"device", [] { stall(), CHECK(hipDeviceSynchronize()); }},
    {"blocking", [] { stall(), CHECK(hipDeviceSynchronize()); }},
    {"second_gpu", [] { stall(), CHECK(hipDeviceSynchronize()); }},
    {"mapped", [] { map_a_lot(), stall(), CHECK(hipDeviceSynchronize()); }},
    {"tail_call", [] { stall(), CHECK(finish(stream)); }},
    {"pointer", through_a_pointer},
    {"event", [] { launch(), CHECK(hipEventRecord(event, stream)), ready(), CHECK(hipEventSynchronize(event)); }},
    {"copy_behind", [] { stall(), CHECK(hipMemcpy(host, data, big, hipMemcpyDeviceToHost)); }},
    {"free", [] { stall(), CHECK(hipFree(data)); }},
    {"destroy", [] { stall(), CHECK(hipStreamDestroy(stream)), CHECK(hipDeviceSynchronize()); }},
    {"napping_query", [] { for (stall(); hipStreamQuery(stream) == hipErrorNotReady;) usleep(1000); }},
    {"busy_query", [] { for (stall(); hipStreamQuery(stream) == hipErrorNotReady;) {} }},
    {"rare_query", poll_rarely},
    {"napping_on_a_flag", [] { for (stall(); !*static_cast<volatile char *>(host);) usleep(1000); }},
    {"in_a_thread", [] { stall(), std::thread([] { CHECK(hipStreamSynchronize(stream)); }).join(); }},
    {"full", fill_the_queue},
    {"exit", stall},
    {"graph", run_a_graph},
    {"across_streams", wait_across_streams},
    {"beside_work", [] { std::thread(keep_busy, second).detach(), stall(), CHECK(hipStreamSynchronize(stream)); }},
    {"last_launch", [] { solver::await_flag<int><<<1, 64, 0, stream>>>(ORDER_HANG, data), ready(), CHECK(hipStreamSynchronize(stream)); }},
    {"slow", [] { ready(), keep_busy(stream); }},
    {"slow_across_streams", wait_behind_slow_work},
    {"slow_beside_a_server", [] { stall(), keep_busy(second); }},
    {"value", wait_for_a_value},
    {"callback", [] { wait_for_callback(await_signal); }},
    {"callback_needs_lock", [] { wait_for_callback(record_result); }},
    {"callback_spins", [] { wait_for_callback(spin_in_callback); }},
    {"callback_beside_work", [] { std::thread(keep_busy, second).detach(), wait_for_callback(await_signal); }},
    {"callback_behind_a_kernel", wait_for_a_post},
    {"host_spin", spin_on_the_host},
    {"host_spin_beside_a_kernel", [] { launch(), spin_on_the_host(); }},
    {"copy", [] { CHECK(hipMemcpy(data, host, big, hipMemcpyHostToDevice)); }},
    {"fault", [] { fail(ORDER_FAULT); }},
    {"ecc", [] { fail(ORDER_ECC); }},
    {"ecc_fault", [] { fail(ORDER_ECC_FAULT); }},
    {"illegal", [] { fail(ORDER_ILLEGAL); }},
    {"trap_beside_a_stall", [] { other_stall<<<1, 64, 0, second>>>(ORDER_HANG, data), fail(ORDER_TRAP); }},
    {"fault_beside_a_stall", [] { other_stall<<<1, 64, 0, second>>>(ORDER_HANG, data), fail(ORDER_FAULT); }},
};

int main(int, char **argv) {
  std::string name = argv[1];
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);  // the tests attach
  if (name == "value") setenv("GPU_STREAMOPS_CP_WAIT", "1", 1);
  if (name == "blocking") CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
  if (name == "second_gpu") CHECK(hipSetDevice(1));
  host = static_cast<char *>(std::calloc(big, 1));
  CHECK(hipMalloc(&data, big));
  launch_innocent(nullptr);
  CHECK(hipDeviceSynchronize());
  CHECK(hipStreamCreate(&stream));
  CHECK(hipStreamCreate(&second));
  CHECK(hipEventCreate(&event));
  scenes.at(name)();
}
