/* The library that a landlock sandbox loads into GCC's compilers: see supervisor/preload.h. It
   answers only where no link is on the way, and leaves all else to the usual calls. */
#undef _FORTIFY_SOURCE /* which would define these functions too */
#undef _FILE_OFFSET_BITS
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "programs/supervisor/preload.h"

enum { MAX_TREES = 32, LONGEST_TREE = 240 };
typedef enum { UNKNOWN, MISSING, PRESENT } Finding;

typedef struct {
  size_t length;
  bool is_plain;
  char path[LONGEST_TREE];
} Tree;

/* The plain tree that holds a path, as the length of its name; or 0. */
static size_t plain_tree(const char *path) {
  static _Thread_local Tree trees[MAX_TREES];
  static _Thread_local size_t count;
  for (const Tree *tree = trees; tree < trees + MAX_TREES && tree->length; tree++)
    if (strncmp(path, tree->path, tree->length) == 0 &&
        (path[tree->length] == '/' || !path[tree->length]))
      return tree->is_plain ? tree->length : 0;
  long answer = syscall(SYS_readlinkat, SB_ASK_FOR_TREE, path, NULL, 0);
  if (answer < 2 || answer / 2 > LONGEST_TREE) return 0;
  Tree *tree = trees + count++ % MAX_TREES;
  tree->length = (size_t)answer / 2;
  tree->is_plain = answer % 2;
  memcpy(tree->path, path, tree->length);
  return tree->is_plain ? tree->length : 0;
}

/* Leaves in `path` the real path of what is present. All before `end` is a real directory. */
static Finding walk(const char *given, char path[PATH_MAX]) {
  if (!given || *given != '/' || strlen(given) >= PATH_MAX) return UNKNOWN;
  memcpy(path, given, strlen(given) + 1);
  for (size_t end = 0, tree = 0; path[end];) {
    char *name = path + end + 1;
    size_t size = strcspn(name, "/");
    char after = name[size];
    if (size <= 2 && strspn(name, ".") == size) {
      if (!after) return UNKNOWN;
      while (size == 2 && end > 0 && path[--end] != '/') {
      }
      memmove(path + end, name + size, strlen(name + size) + 1);
      tree = 0;
      continue;
    }
    if (!tree && !(tree = plain_tree(path))) return UNKNOWN;
    if ((end += 1 + size) <= tree) continue;
    struct stat status;
    path[end] = '\0';
    /* With this flag the filter takes the call for fstat, and lets it by. */
    if (syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0)
      return errno == ENOENT ? MISSING : UNKNOWN;
    path[end] = after;
    if (S_ISLNK(status.st_mode) || (after && !S_ISDIR(status.st_mode))) return UNKNOWN;
  }
  return PRESENT;
}

char *realpath(const char *restrict name, char *restrict resolved) {
  char path[PATH_MAX];
  Finding finding = walk(name, path);
  if (finding == MISSING) return NULL;
  char *real = finding == PRESENT ? strdup(path) : canonicalize_file_name(name);
  if (!real || !resolved) return real;
  size_t size = strlen(real) + 1;
  if (size <= PATH_MAX) memcpy(resolved, real, size);
  free(real);
  return size <= PATH_MAX ? resolved : (errno = ENAMETOOLONG, NULL);
}

/* NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*): what a fortified program calls */
char *__realpath_chk(const char *name, char *resolved, size_t room) {
  if (room < PATH_MAX) abort();
  return realpath(name, resolved);
}

int open(const char *name, int flags, ...) {
  char path[PATH_MAX];
  if (!(flags & O_CREAT) && walk(name, path) == MISSING) return -1;
  va_list rest;
  va_start(rest, flags);
  mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  /* Not libc's openat: a user's own library that replaces both would change the path twice. */
  return (int)syscall(SYS_openat, AT_FDCWD, name, flags, mode);
}
int open64(const char *name, int flags, ...) __attribute__((alias("open")));
