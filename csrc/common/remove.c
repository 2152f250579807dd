#include "common/remove.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/system.h"

/* What lies deeper is moved up to the top, which bounds both the stack and the open descriptors. */
enum { MAX_DEPTH = 64 };

typedef struct {
  bool force;
  int top;
  unsigned hoisted;
} Removal;

static int remove_entry(Removal *removal, int parent, const char *name, int depth);

static int hoist(Removal *removal, int parent, const char *name) {
  for (;;) {
    char free_name[32];
    snprintf(free_name, sizeof free_name, ".deep-%u", removal->hoisted++);
    if (renameat(parent, name, removal->top, free_name) == 0) return 0;
    if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR) return errno;
  }
}

static int remove_children(Removal *removal, DIR *directory, int depth) {
  int first_error = 0;
  for (struct dirent *entry; (entry = readdir(directory));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    int error = remove_entry(removal, dirfd(directory), entry->d_name, depth + 1);
    if (!first_error && error != ENOENT) first_error = error;
  }
  return first_error;
}

static int remove_entry(Removal *removal, int parent, const char *name, int depth) {
  if (unlinkat(parent, name, 0) == 0) return 0;
  if (errno != EISDIR) return errno;
  if (unlinkat(parent, name, AT_REMOVEDIR) == 0) return 0;
  if (errno != ENOTEMPTY && errno != EEXIST) return errno;
  if (removal->force) fchmodat(parent, name, S_IRWXU, 0);
  if (depth == MAX_DEPTH) return hoist(removal, parent, name);

  int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  DIR *directory = fd < 0 ? NULL : fdopendir(fd);
  if (!directory) {
    sb_close(&fd);
    return errno;
  }
  if (depth == 0) removal->top = fd;
  int error;
  unsigned hoisted;
  do {
    hoisted = removal->hoisted;
    rewinddir(directory);
    error = remove_children(removal, directory, depth);
  } while (depth == 0 && !error && hoisted != removal->hoisted);
  closedir(directory);
  if (error) return error;
  return unlinkat(parent, name, AT_REMOVEDIR) == 0 ? 0 : errno;
}

int sb_remove_tree(int parent, const char *name, bool force) {
  Removal removal = {.force = force, .top = -1};
  return remove_entry(&removal, parent, name, 0);
}
