#include "scenario.h"

#include <omp.h>

static omp_lock_t tally;

STEP(read_device, ready(); sleep(1000))
STEP(converge, ready(); while (!never) {})
STEP(add_twice, omp_set_lock(&tally); ready(); omp_set_lock(&tally))

static OPAQUE void on_one_member(void *(*step)(void *)) {
#pragma omp parallel num_threads(4)
  if (omp_get_thread_num() == 2) step(0);
  KEEP_FRAME;
}

static OPAQUE void in_critical_section(void) {
#pragma omp parallel num_threads(4)
#pragma omp critical
  read_device(0);
  KEEP_FRAME;
}

static OPAQUE void in_task(void) {
#pragma omp parallel num_threads(4)
#pragma omp single
  {
#pragma omp task
    read_device(0);
#pragma omp taskwait
  }
  KEEP_FRAME;
}

static OPAQUE void after_region(void) {
#pragma omp parallel num_threads(4)
  KEEP_FRAME;
  read_device(0);
  KEEP_FRAME;
}

int main(int argc, char **argv) {
  start(heartbeat);
  start(idle_worker);
  omp_init_lock(&tally);
  SCENARIO("sleeper") on_one_member(read_device);
  SCENARIO("spinner") on_one_member(converge);
  SCENARIO("lock-twice") on_one_member(add_twice);
  SCENARIO("critical") in_critical_section();
  SCENARIO("task") in_task();
  SCENARIO("idle-team") after_region();
  return 2;
}
