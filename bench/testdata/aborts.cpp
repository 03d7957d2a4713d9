// Children that abort on purpose, one after another, as in a suite of death tests.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

int main() {
  rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  for (int i = 0; i < 300; i++) {
    if (fork() == 0) std::abort();
    int status;
    if (wait(&status) < 0 || !WIFSIGNALED(status)) return 1;
  }
}
