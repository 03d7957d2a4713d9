#include "scenario.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER, third = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
pthread_cond_t filled = PTHREAD_COND_INITIALIZER;
pthread_barrier_t all;
static pthread_mutex_t *shared;
static int nobody_writes[2];

#define LOCK pthread_mutex_lock
STEP(one_then_two, LOCK(&first); meet(); LOCK(&second))
STEP(two_then_one, LOCK(&second); meet(); LOCK(&first))
STEP(two_then_three, LOCK(&second); meet(); LOCK(&third))
STEP(three_then_one, LOCK(&third); meet(); LOCK(&first))
STEP(queue_behind, meet(); LOCK(&first))
STEP(lock_twice, LOCK(&first); ready(); LOCK(&first))
STEP(lock_and_leave, LOCK(&first))
STEP(take_abandoned, ready(); LOCK(&first))
STEP(hold_and_read, char c; LOCK(&first); meet(); IGNORE(read(nobody_writes[0], &c, 1)))
STEP(hold_and_spin, LOCK(&first); meet(); while (!never) {} pthread_mutex_unlock(&first))
STEP(hold_and_idle, LOCK(&first); pthread_barrier_wait(&meeting); while (!never) pause())
STEP(write_then_lock, pthread_rwlock_wrlock(&table); meet(); LOCK(&first))
STEP(lock_then_read, LOCK(&first); meet(); pthread_rwlock_rdlock(&table))
STEP(lock_then_write, LOCK(&first); meet(); pthread_rwlock_wrlock(&table))
STEP(upgrade, pthread_rwlock_rdlock(&table); ready(); pthread_rwlock_wrlock(&table))
STEP(read_and_sleep, pthread_rwlock_rdlock(&table); meet(); sleep(1000); pthread_rwlock_unlock(&table))
STEP(want_to_write, meet(); pthread_rwlock_wrlock(&table))
STEP(lock_then_join, LOCK(&first); pthread_t t = start(queue_behind); meet(); pthread_join(t, 0))
STEP(stream_then_lock, flockfile(stdout); meet(); LOCK(&first))
STEP(lock_then_print, LOCK(&first); meet(); puts("never"))
STEP(take_shared, ready(); LOCK(shared))
STEP(consume, LOCK(&third); meet(); while (!never) pthread_cond_wait(&filled, &third))
STEP(produce, meet(); while (!never) {} pthread_cond_signal(&filled))
STEP(wait_at_barrier, meet(); pthread_barrier_wait(&all))
STEP(miss_barrier, meet(); sleep(1000); pthread_barrier_wait(&all))
STEP(try_for_long, struct timespec limit = {0}; limit.tv_sec = time(0) + 1000; LOCK(&second); meet(); pthread_mutex_timedlock(&first, &limit))

static void log_signal(int signo) {
  ready();
  pthread_rwlock_wrlock(&table);
  never = !signo;
}
STEP(read_and_get_signal, pthread_rwlock_rdlock(&table); signal(SIGUSR1, log_signal); raise(SIGUSR1))
STEP(open_gate_for_other_process, meet(); sem_wait((sem_t *)shared); pthread_mutex_unlock(&first))
STEP(wait_at_gate, LOCK(&first); meet(); LOCK(&first))

static void make(pthread_mutex_t *mutex, int type, int robust, int protocol, int process_shared) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, type);
  pthread_mutexattr_setrobust(&attributes, robust);
  pthread_mutexattr_setprotocol(&attributes, protocol);
  pthread_mutexattr_setpshared(&attributes, process_shared);
  pthread_mutex_init(mutex, &attributes);
}

static void both(void *(*a)(void *), void *(*b)(void *)) {
  expect(2);
  start(a);
  pthread_join(start(b), 0);
}

static volatile int arrivals, phase;
static sem_t next_round;
STEP(spin_at_barrier, int old = phase; if (__sync_add_and_fetch(&arrivals, 1) == 4) phase++; while (phase == old) {})
STEP(await_round, sem_wait(&next_round))
STEP(run_rounds, meet(); await_round(arg); spin_at_barrier(arg))
STEP(destroy, meet(); LOCK(&third); pthread_mutex_unlock(&third); pthread_cond_destroy(&filled))

static int completions[2];
STEP(complete, ready(); sleep(1000); IGNORE(write(completions[1], "complete", 8)))
STEP(await_completion, char count[8]; start(heartbeat); start(complete); IGNORE(read(completions[0], count, 8)))

/* Since glibc 2.43 a join sleeps on a word of the thread's struct pthread that does not hold its id. */
STEP(read_forever, ready(); sleep(1000))
static OPAQUE void join_by_state(pthread_t thread) {
  enum { SPARE_WORD = 80, FUTEX_WAIT_SHARED = 0, JOINABLE = 2 };
  int *state = (int *)((char *)thread + SPARE_WORD);
  *state = JOINABLE;
  syscall(SYS_futex, state, FUTEX_WAIT_SHARED, JOINABLE, 0);
  KEEP_FRAME;
}

int main(int argc, char **argv) {
  IGNORE(pipe(nobody_writes));
  SCENARIO("two") both(one_then_two, two_then_one);
  SCENARIO("three") {
    expect(4);
    start(one_then_two), start(two_then_three), start(three_then_one), start(heartbeat), start(churn);
    queue_behind(0);
  }
  SCENARIO("recursive-robust") {
    make(&first, PTHREAD_MUTEX_RECURSIVE, 0, 0, 0);
    make(&second, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_ROBUST, 0, 0);
    both(one_then_two, two_then_one);
  }
  SCENARIO("inherit") {
    make(&first, PTHREAD_MUTEX_NORMAL, 0, PTHREAD_PRIO_INHERIT, 0);
    both(one_then_two, two_then_one);
  }
  SCENARIO("self") lock_twice(0);
  SCENARIO("self-with-ticker") start(heartbeat), lock_twice(0);
  SCENARIO("dead-owner") pthread_join(start(lock_and_leave), 0), take_abandoned(0);
  SCENARIO("fork") {
    expect(2);
    start(hold_and_idle);
    pthread_barrier_wait(&meeting);
    if (fork() == 0) take_abandoned(0);
    wait(0);
  }
  SCENARIO("dead-process") {
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    make(shared, PTHREAD_MUTEX_NORMAL, 0, 0, PTHREAD_PROCESS_SHARED);
    if (fork() == 0) _exit(LOCK(shared));
    wait(0);
    take_shared(0);
  }
  SCENARIO("garbage") {
    int words[] = {2, 0, 3999999, 1, 0};
    memcpy(&first, words, sizeof words);
    start(heartbeat), take_abandoned(0);
  }
  SCENARIO("holder-reads") start(churn), both(hold_and_read, queue_behind);
  SCENARIO("holder-spins") both(hold_and_spin, queue_behind);
  SCENARIO("rwlock-reader") both(write_then_lock, lock_then_read);
  SCENARIO("rwlock-writer") both(write_then_lock, lock_then_write);
  SCENARIO("rwlock-upgrade") upgrade(0);
  SCENARIO("rwlock-sleeper") both(read_and_sleep, want_to_write);
  SCENARIO("join") expect(2), lock_then_join(0);
  SCENARIO("stdio") both(stream_then_lock, lock_then_print);
  SCENARIO("timed") both(one_then_two, try_for_long);
  SCENARIO("producer") both(produce, consume);
  SCENARIO("lost-wakeup") {
    expect(1);
    start(heartbeat), start(idle_worker), start(idle_worker), start(idle_worker);
    consume(0);
  }
  SCENARIO("barrier") {
    expect(4);
    pthread_barrier_init(&all, 0, 4);
    start(wait_at_barrier), start(wait_at_barrier), start(miss_barrier);
    wait_at_barrier(0);
  }
  SCENARIO("spinning-barrier") {
    expect(4), sem_init(&next_round, 0, 2);
    start(run_rounds), start(run_rounds), start(run_rounds), start(heartbeat);
    meet(), spin_at_barrier(0);
  }
  SCENARIO("destroy") expect(2), start(consume), destroy(0);
  SCENARIO("eventfd") completions[0] = completions[1] = eventfd(0, 0), await_completion(0);
  SCENARIO("fed-pipe") if (pipe(completions) == 0) await_completion(0);
  SCENARIO("handler") start(idle_worker), read_and_get_signal(0);
  SCENARIO("gate") {
    shared = mmap(0, sizeof(sem_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init((sem_t *)shared, 1, 0);
    expect(2), start(open_gate_for_other_process), wait_at_gate(0);
  }
  SCENARIO("leader-gone") {
    expect(2);
    start(one_then_two), start(two_then_one);
    pthread_exit(0);
  }
  SCENARIO("join-by-state") start(heartbeat), join_by_state(start(read_forever));
  return 2;
}
