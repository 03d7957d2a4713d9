/* Hangs deep inside librados, which waits to read its configuration from the FIFO that the argument names. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/stat.h>

int main(int argc, char **argv) {
  void *library = dlopen("librados.so.2", RTLD_NOW), *cluster;
  if (!library || argc < 2 || mkfifo(argv[1], 0600)) return 1;
  int (*create)(void **, const char *) = dlsym(library, "rados_create");
  int (*read_file)(void *, const char *) = dlsym(library, "rados_conf_read_file");
  if (create(&cluster, 0)) return 1;
  puts("ready");
  fflush(stdout);
  return read_file(cluster, argv[1]);
}
