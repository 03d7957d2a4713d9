#include <stdlib.h>
#include <unistd.h>

static inline void await_release(void) {
  while (access(getenv("RELEASE"), F_OK) != 0) usleep(2000);
}
