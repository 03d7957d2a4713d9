#include "scenario.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static int ends[2], listener;
static volatile long acceptor;
static char byte;

static int is_accepting(void) {
  char path[64];
  long call = -1;
  snprintf(path, sizeof path, "/proc/self/task/%ld/syscall", acceptor);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  IGNORE(fscanf(file, "%ld", &call));
  fclose(file);
  return call == SYS_accept;
}

STEP(open_fifo, mkfifo("log", 0600); ready(); open("log", O_WRONLY))
STEP(accept_clients, acceptor = syscall(SYS_gettid); accept(listener, 0, 0))
STEP(serve, ready(); while (!never) pause())
STEP(read_own_pipe, ready(); IGNORE(read(ends[0], &byte, 1)))

int main(int argc, char **argv) {
  SCENARIO("fifo") open_fifo(0);
  SCENARIO("closed") {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    listener = socket(AF_INET, SOCK_STREAM, 0);
    IGNORE(bind(listener, (void *)&address, sizeof address) || listen(listener, 1));
    pthread_t thread = start(accept_clients);
    while (!is_accepting()) usleep(1000);
    close(listener), ready(), pthread_join(thread, 0);
  }
  SCENARIO("masked") {
    sigset_t mask;
    sigemptyset(&mask), sigaddset(&mask, SIGHUP), sigprocmask(SIG_BLOCK, &mask, 0);
    pid_t child = fork();
    if (child == 0) execl(argv[0], argv[0], "serve", (char *)0);
    kill(child, SIGHUP), waitpid(child, 0, 0);
  }
  SCENARIO("serve") serve(0);
  SCENARIO("own-pipe") IGNORE(pipe(ends));
  SCENARIO("own-pipe") start(idle_worker), read_own_pipe(0);
  SCENARIO("main-gone") start(heartbeat), start(serve), pthread_exit(0);
  SCENARIO("main-gone-in-child") fork() ? (void)wait(0) : (start(heartbeat), start(serve), pthread_exit(0));
  SCENARIO("one-survivor") start(serve), pthread_exit(0);
  return 2;
}
