#ifndef VERSION
#define VERSION 1
#endif

int plugin_entry(int n) { return n * n + VERSION; }
extern int __plugin_entry(int n) __attribute__((alias("plugin_entry")));
