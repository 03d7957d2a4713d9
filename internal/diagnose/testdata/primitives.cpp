// The C++ library's ways to wait, for libstdc++ and libc++ alike.
#include "scenario.h"

#include <barrier>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <latch>
#include <mutex>
#include <semaphore>
#include <shared_mutex>
#include <thread>

STEP(read_device, ready(); sleep(1000))
STEP(log_metrics, while (!never) std::this_thread::sleep_for(std::chrono::milliseconds(20)))

class Pool {
 public:
  explicit Pool(int size) {
    while (size--) std::thread([this] { work(); }).detach();
  }
  std::future<void> submit(std::function<void()> job) {
    std::lock_guard<std::mutex> held(lock);
    tasks.emplace_back(job), filled.notify_one();
    return tasks.back().get_future();
  }

 private:
  OPAQUE void work() {
    while (!never) {
      std::unique_lock<std::mutex> held(lock);
      filled.wait(held, [this] { return !tasks.empty(); });
      auto task = std::move(tasks.front());
      tasks.pop_front(), held.unlock(), task();
    }
  }
  std::mutex lock;
  std::condition_variable filled;
  std::deque<std::packaged_task<void()>> tasks;
};

STEP(await_task, Pool pool(3); pool.submit([] { read_device(nullptr); }).get())
STEP(split_task, meet(); static_cast<Pool *>(arg)->submit([] {}).get())
STEP(await_splits, Pool pool(2); expect(2); auto job = [&] { split_task(&pool); }; auto first = pool.submit(job); pool.submit(job); first.get())
STEP(await_promise, std::promise<int> promise; std::thread([&] { read_device(nullptr), promise.set_value(1); }).detach(); promise.get_future().get())
STEP(await_dropped, std::promise<int> promise; ready(); promise.get_future().get())

STEP(await_latch, std::latch done(2); std::thread([&] { done.count_down(); }).detach();
     std::thread([&] { read_device(nullptr), done.count_down(); }).detach(); done.wait())
STEP(await_short_latch, std::latch done(2); std::thread([&] { done.count_down(); }).join(); ready(); done.wait())

static std::counting_semaphore<4> permits(0);
STEP(await_permit, std::thread([] { read_device(nullptr), permits.release(); }).detach(); permits.acquire())

static std::barrier<> step_done(3);
STEP(run_member, if (arg) read_device(arg); step_done.arrive_and_wait())
STEP(run_team, start(run_member); pthread_t late; pthread_create(&late, nullptr, run_member, &step_done); run_member(nullptr))

static std::shared_mutex table;
STEP(scan_table, std::shared_lock<std::shared_mutex> held(table); pthread_barrier_wait(&meeting); read_device(arg))
STEP(update_table, expect(2); start(scan_table); pthread_barrier_wait(&meeting); std::lock_guard<std::shared_mutex> held(table))

struct Settings {
  Settings();
};
OPAQUE Settings &settings() {
  static Settings instance;
  return instance;
}
STEP(load_plugin, ready(); settings())
Settings::Settings() { load_plugin(nullptr); }

static std::once_flag once;
static void *connect_once(void *);
STEP(retry_connect, ready(); connect_once(arg))
STEP(connect_once, std::call_once(once, retry_connect, arg))

// Its timer thread points at all its members, and signals one of them.
struct Service {
  std::mutex lock;
  std::condition_variable reported, finished;
  std::shared_mutex routes;
  OPAQUE void report_metrics() {
    while (!never) {
      std::this_thread::sleep_for(std::chrono::seconds(600));
      std::lock_guard<std::mutex> held(lock);
      reported.notify_one();
    }
  }
  OPAQUE void write_reports() {
    std::unique_lock<std::mutex> held(lock);
    while (!never) reported.wait(held);
  }
  OPAQUE void read_commands() {
    char command;
    while (read(0, &command, 1) == 1) reported.notify_one();
  }
};
static Service *start_service() {
  auto service = new Service;
  std::thread(&Service::write_reports, service).detach();
  std::thread(&Service::report_metrics, service).detach();
  return service;
}
STEP(await_service, auto service = static_cast<Service *>(arg); std::unique_lock<std::mutex> held(service->lock); while (!never) service->finished.wait(held))
STEP(await_finisher, auto service = start_service(); std::thread([=] { read_device(nullptr), service->finished.notify_all(); }).detach(); await_service(service))
STEP(upgrade, auto service = start_service(); service->routes.lock_shared(); ready(); service->routes.lock())

int main(int argc, char **argv) {
  Pool idle(2);
  start(log_metrics);
  SCENARIO("task") await_task(nullptr);
  SCENARIO("nested-tasks") await_splits(nullptr);
  SCENARIO("promise") await_promise(nullptr);
  SCENARIO("dropped-promise") await_dropped(nullptr);
  SCENARIO("latch") await_latch(nullptr);
  SCENARIO("short-latch") await_short_latch(nullptr);
  SCENARIO("semaphore") await_permit(nullptr);
  SCENARIO("barrier") run_team(nullptr);
  SCENARIO("shared-mutex") update_table(nullptr);
  SCENARIO("lost-signal") ready(), await_service(start_service());
  SCENARIO("stuck-signaller") await_finisher(nullptr);
  SCENARIO("other-condition") {
    auto service = start_service();
    std::thread(&Service::read_commands, service).detach();
    ready(), await_service(service);
  }
  SCENARIO("upgrade") upgrade(nullptr);
  SCENARIO("guard-twice") settings();
  SCENARIO("once-twice") connect_once(nullptr);
  return 2;
}
