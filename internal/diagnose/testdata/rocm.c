/* Hangs inside the real HIP runtime with no GPU: its first look at the driver never returns. */
#include "scenario.h"

#include <fcntl.h>
#include <sys/syscall.h>

int hipGetDeviceCount(int *count);

int open(const char *path, int flags, ...) {
  if (!strcmp(path, "/dev/kfd")) {
    ready();
    while (!never) {}
  }
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, 0666);
}

STEP(count_devices, int count; hipGetDeviceCount(&count))

int main(void) { return count_devices(0) != 0; }
