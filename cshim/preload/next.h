/* Finds the function that an interposed one stands for.
 *
 * dlsym would take the loader's lock, which a thread may hold while it waits
 * for the caller, and is not safe in a handler. So this reads the loader's
 * list of objects itself. It stops at libc at the latest, and the objects up to
 * there were loaded at the start and never change. */

struct dynamic_entry {
  hw_word tag, value;
};

/* The public start of a link_map and of r_debug, which are alike in glibc and musl. */
struct object {
  hw_word bias;
  const char *path;
  const struct dynamic_entry *dynamic;
  const struct object *next;
};

struct loader {
  int version;
  const struct object *first;
};

struct symbol {
  unsigned name;
  unsigned char info, other;
  unsigned short section;
  hw_word value, size;
};

WEAK struct loader _r_debug;        /* glibc */
WEAK struct loader *_dl_debug_addr; /* musl */
extern const struct dynamic_entry _DYNAMIC[] __attribute__((visibility("hidden")));

enum { DT_HASH = 4, DT_STRTAB = 5, DT_SYMTAB = 6, DT_GNU_HASH = 0x6ffffef5, DT_VERSYM = 0x6ffffff0 };

static const void *table_of(const struct object *object, hw_word tag) {
  for (const struct dynamic_entry *entry = object->dynamic; entry && entry->tag; entry++) {
    if (entry->tag != tag) continue;
    int relocated = entry->value >= object->bias; /* by glibc, but not by musl or in the vdso */
    return (const void *)(relocated ? entry->value : entry->value + object->bias);
  }
  return 0;
}

/* Returns the address of the object's symbol at that index, if it is the default version of the named function. */
static void *function_at(const struct object *object, unsigned index, const char *name) {
  enum { STT_FUNC = 2, OLD_VERSION = 0x8000 };
  const struct symbol *symbol = (const struct symbol *)table_of(object, DT_SYMTAB) + index;
  const unsigned short *versions = table_of(object, DT_VERSYM);
  if (!symbol->section || (symbol->info & 15) != STT_FUNC) return 0;
  if (versions && versions[index] & OLD_VERSION) return 0;
  const char *rest = after(name, (char *)table_of(object, DT_STRTAB) + symbol->name);
  return rest && !*rest ? (void *)(object->bias + symbol->value) : 0;
}

static void *find_by_gnu_hash(const struct object *object, const unsigned *table, const char *name) {
  unsigned hash = 5381, bucket_count = table[0], first = table[1], filter_words = table[2];
  const unsigned *buckets = table + 4 + 2 * filter_words, *hashes = buckets + bucket_count;
  for (const char *c = name; *c; c++) hash = hash * 33 + (unsigned char)*c;
  for (unsigned i = bucket_count ? buckets[hash % bucket_count] : 0; i; i++) {
    void *found = (hashes[i - first] | 1) == (hash | 1) ? function_at(object, i, name) : 0;
    if (found || hashes[i - first] & 1) return found;
  }
  return 0;
}

static void *find_in(const struct object *object, const char *name) {
  const unsigned *table = table_of(object, DT_GNU_HASH);
  if (table) return find_by_gnu_hash(object, table, name);
  void *found = 0;
  table = table_of(object, DT_HASH); /* its second word counts the symbols */
  for (unsigned i = 1; table && i < table[1] && !found; i++) found = function_at(object, i, name);
  return found;
}

static __attribute__((noinline)) void *find_next(void **cache, const char *name) {
  const struct object *object = (&_dl_debug_addr ? _dl_debug_addr : &_r_debug)->first;
  void *found = __atomic_load_n(cache, __ATOMIC_RELAXED);
  for (int past_shim = 0; object && !found; object = object->next) {
    if (past_shim && (found = find_in(object, name))) __atomic_store_n(cache, found, __ATOMIC_RELAXED);
    past_shim |= object->dynamic == _DYNAMIC;
  }
  return found;
}

#define NEXT_AS(function, name)                      \
  ({                                                 \
    static void *cache;                              \
    (__typeof__(function) *)find_next(&cache, name); \
  })
#define NEXT(function) NEXT_AS(function, #function)
