#include "scenario.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

static int up[2], down[2];
static char page[4096];

static int lock_range(const char *name, off_t start) {
  struct flock range = {.l_type = F_WRLCK, .l_start = start, .l_len = 1};
  return fcntl(open(name, O_CREAT | O_RDWR, 0666), F_SETLKW, &range);
}

static void tell(int *pipe) { IGNORE(write(pipe[1], "", 1)); }
static void hear(int *pipe) { IGNORE(read(pipe[0], page, 1)); }

STEP(fill_pipe, ready(); while (write(up[1], page, sizeof page) > 0) {})
STEP(reap, wait(0))
STEP(read_reply, hear(up))
STEP(read_request, ready(); hear(down))
STEP(sleep_for, ready(); sleep(1000))
STEP(sleep_until, struct timespec end; clock_gettime(CLOCK_MONOTONIC, &end); end.tv_sec += 1000; ready(); clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, 0))
STEP(read_own_pipe, ready(); hear(up))
STEP(hold_pipe, ready(); while (!never) pause())
STEP(poll_pipes, struct pollfd fds[2] = {0}; fds[0].fd = up[0]; fds[1].fd = down[0]; fds[0].events = fds[1].events = POLLIN; poll(fds, 2, -1))
STEP(compute, ready(); while (!never) {})
STEP(hold_byte, lock_range("lock", 0); tell(up); sleep(1000))
STEP(hold_other_byte, lock_range("lock", 1); tell(up); while (!never) {})
STEP(want_byte, hear(up); hear(up); ready(); lock_range("lock", 0))
STEP(flock_twice, flock(open("lock", O_CREAT, 0666), LOCK_EX); ready(); flock(open("lock", O_RDONLY), LOCK_EX))
STEP(await_peer, IGNORE(recv(up[0], page, 1, 0)))
STEP(await_parent, ready(); IGNORE(recv(up[1], page, 1, 0)))
STEP(await_server, ready(); IGNORE(recv(up[0], page, 1, 0)))
STEP(ask, ready(); IGNORE(fgets(page, sizeof page, stdin)))
STEP(stop_here, ready(); raise(SIGSTOP))
STEP(spawn, ready(); if (syscall(SYS_clone, CLONE_VFORK | SIGCHLD, 0, 0, 0, 0) == 0) idle_worker(0))
STEP(look_for_file, ready(); while (access("done", F_OK)) usleep(5000))
STEP(scribble, *(volatile int *)arg = 1)
STEP(await_result, sem_t *done = arg; siginfo_t info; waitid(P_ALL, 0, &info, WEXITED | WNOWAIT); ready(); sem_wait(done))

static void wake_loop(int signo) { tell(signo ? up : down); }

int main(int argc, char **argv) {
  IGNORE(pipe(up) || pipe(down));
  SCENARIO("full-pipe") fork() ? (close(up[1]), reap(0)) : (close(up[0]), fill_pipe(0));
  SCENARIO("two-pipes") fork() ? (close(up[1]), close(down[0]), read_reply(0)) : (close(up[0]), close(down[1]), read_request(0));
  SCENARIO("own-pipe") read_own_pipe(0);
  SCENARIO("self-pipe") signal(SIGCHLD, wake_loop), read_own_pipe(0);
  SCENARIO("pipe-until-term") signal(SIGTERM, wake_loop), read_own_pipe(0);
  SCENARIO("heir") {
    if (fork() == 0) {
      if (fork() == 0) hold_pipe(0);
      _exit(0);
    }
    close(up[1]), wait(0), read_reply(0);
  }
  SCENARIO("poll") fork() ? (close(up[1]), poll_pipes(0)) : compute(0);
  SCENARIO("range-lock") {
    if (fork() == 0) hold_other_byte(0);
    if (fork() == 0) hold_byte(0);
    want_byte(0);
  }
  SCENARIO("flock-twice") flock_twice(0);
  SCENARIO("socketpair") {
    socketpair(AF_UNIX, SOCK_STREAM, 0, up);
    fork() ? (close(up[1]), await_peer(0)) : (close(up[0]), await_parent(0));
  }
  SCENARIO("tcp") {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    IGNORE(bind(server, (void *)&address, size) || listen(server, 1) || getsockname(server, (void *)&address, &size));
    IGNORE(connect(up[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size));
    start(heartbeat), await_server(0);
  }
  SCENARIO("sleep") sleep_for(0);
  SCENARIO("deadline") sleep_until(0);
  SCENARIO("stdin") start(churn), ask(0);
  SCENARIO("stopped") start(idle_worker), fork() ? reap(0) : stop_here(0);
  SCENARIO("vfork") spawn(0);
  SCENARIO("file-poll") start(idle_worker), look_for_file(0);
  SCENARIO("dead-child") {
    sem_t *done = mmap(0, sizeof *done, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(done, 1, 0);
    fork() ? await_result(done) : scribble(0);
  }
  return 2;
}
