#include "scenario.h"

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

struct Registry {
  Registry();
};
__attribute__((noipa)) Registry &registry() {
  static Registry instance;
  return instance;
}
STEP(look_up, ready(); registry())
Registry::Registry() { std::thread(look_up, nullptr).join(); }

std::mutex queue_lock;
std::condition_variable queue_filled;
std::atomic_flag spin_lock = ATOMIC_FLAG_INIT;

STEP(take_job, std::unique_lock<std::mutex> held(queue_lock); while (!never) queue_filled.wait(held))
STEP(poll_device, ready(); while (!never) std::this_thread::sleep_for(std::chrono::milliseconds(5)))
STEP(get_result, std::async(std::launch::async, poll_device, nullptr).get())
STEP(get_promised, std::promise<void> promise; std::thread([&] { poll_device(nullptr), promise.set_value(); }).detach(); promise.get_future().get())
STEP(yield_forever, ready(); while (spin_lock.test_and_set()) std::this_thread::yield())

static std::promise<void> queued_task;
static std::shared_future<void> queued = queued_task.get_future();
STEP(await_subtask, meet(); std::shared_future<void>(queued).get())
STEP(await_tasks, std::promise<void> all; start(await_subtask); start(await_subtask); start(heartbeat); all.get_future().get())

__attribute__((noipa)) int descend(int depth) {
  if (depth == 0) ready(), sleep(1000);
  int result = depth == 0 ? 0 : descend(depth - 1);
  KEEP_FRAME;
  return result;
}

int main(int argc, char **argv) {
  for (int i = 0; i < 4; i++) start(take_job);
  SCENARIO("static-init") registry();
  SCENARIO("async") get_result(nullptr);
  SCENARIO("promise") get_promised(nullptr);
  SCENARIO("spin-lock") spin_lock.test_and_set(), pthread_join(start(yield_forever), nullptr);
  SCENARIO("starved-pool") expect(2), await_tasks(nullptr);
  SCENARIO("deep") descend(5000);
  return 2;
}
