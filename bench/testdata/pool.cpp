// A pool of idle workers, as many as the argument says. With a second argument, main spins.
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>

static std::mutex lock;
static std::condition_variable work;
static int waiting;
static volatile bool done;

[[gnu::noinline]] static void wait_for_work(int workers) {
  std::unique_lock<std::mutex> held(lock);
  if (++waiting == workers) {
    std::puts("ready");
    std::fflush(stdout);
  }
  while (!done) work.wait(held);
}

int main(int argc, char **argv) {
  int workers = std::atoi(argv[1]);
  for (int i = 0; i < workers; i++) std::thread(wait_for_work, workers).detach();
  while (argc > 2 && !done) {
  }
  wait_for_work(workers);
}
