// Loads a library, prints where things are, and waits.
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

// Large enough to end past the last page that the file maps.
static char arena[1 << 20];

int main(int argc, char **argv) {
  void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library) return 1;
  printf("%p %p\nready\n", dlsym(library, "plugin_entry"), (void *)&arena[sizeof arena - 1]);
  fflush(stdout);
  for (;;) pause();
}
