/* lookups TOP

   Run under a compiler's name, it compares realpath and open, which the supervisor's library then
   replaces, with calls that libc still makes, on random paths below TOP. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { TURNS = 3000 };

static int outcome(int fd) { return fd < 0 ? errno : close(fd); }

/* As a user's own preloaded library might. Of libc's open, it would see nothing. */
static int openat_calls;
int openat(int directory, const char *path, int flags, ...) {
  openat_calls++;
  return (int)syscall(SYS_openat, directory, path, flags);
}

int main(int argc, char **argv) {
  static const char *const names[] = {"a", "b", "c", "a", "b", "c", "d", "..", ".", ""};
  Dl_info origin;
  if (argc != 2 || !dladdr(dlsym(RTLD_DEFAULT, "realpath"), &origin)) return 2;
  if (!strstr(origin.dli_fname, "preload")) return puts("libc's") < 0;
  unsigned short seed[3] = {1, 2, 3};
  int counts[2] = {0};
  for (int turn = 0; turn < TURNS; turn++) {
    char path[PATH_MAX], buffer[PATH_MAX], *end = stpcpy(path, argv[1]);
    for (long depth = 1 + nrand48(seed) % 6; depth > 0; depth--)
      end += sprintf(end, "/%s", names[nrand48(seed) % 10]);
    const char *ours = realpath(path, buffer) ? buffer : strerror(errno);
    char *real = canonicalize_file_name(path);
    const char *theirs = real ? real : strerror(errno);
    if (strcmp(ours, theirs) != 0) printf("%s: %s, not %s\n", path, ours, theirs);
    if (outcome(open(path, O_RDONLY)) != outcome(openat(AT_FDCWD, path, O_RDONLY)))
      printf("%s opens differently\n", path);
    counts[real != NULL]++;
    free(real);
  }
  if (openat_calls != TURNS) puts("open goes through a replaced openat");
  return puts(counts[0] > 100 && counts[1] > 100 ? "compared" : "too few") < 0;
}
