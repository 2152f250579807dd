#include "programs/supervisor/preload.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/system.h"
#include "programs/supervisor/view.h"

/* glibc's loader looks for the list at each start. A variable would pass on to other programs. */
#define LIST "/etc/ld.so.preload"
#define LIBRARY LIST ".sandbox"

static const unsigned char library[] = {
#include "preload.inc"
};

static int in_memory(const void *bytes, size_t size) {
  int file = memfd_create("preload", MFD_CLOEXEC);
  if (!sb_write_all(file, bytes, size) || lseek(file, 0, SEEK_SET) != 0) sb_close(&file);
  return file;
}

/* A security module may forbid code in such a file, and the loader would then complain. */
static bool can_load(void) {
  static int answer;
  if (answer) return answer > 0;
  SB_AUTO(sb_close) int file = in_memory("", 1);
  void *code = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  answer = code != MAP_FAILED && munmap(code, 1) == 0 ? 1 : -1;
  return answer > 0;
}

/* An installed cc1, cc1plus or the like. One that is being developed is left as it is. */
static bool is_compiler(pid_t caller) {
  char link[32], real[PATH_MAX];
  snprintf(link, sizeof link, "/proc/%d/exe", caller);
  ssize_t size = readlink(link, real, sizeof real - 1);
  real[size < 0 ? 0 : size] = '\0';
  const char *name = strrchr(real, '/');
  if (!name || strncmp(name, "/cc1", strlen("/cc1")) != 0) return false;
  SB_AUTO(sb_found_close) SbFound found = {.file = -1};
  return !sb_view_name(real, found.path) && !sb_view_look(&found) && !found.is_writable;
}

static bool has_own_list(const SbCall *call) {
  SB_AUTO(sb_found_close) SbFound found = {.file = -1};
  return sb_view_find(call->caller, call->names, 0, &found) || found.file >= 0;
}

/* The shortest start of the path that has nothing of the table's below it, if any. */
static long find_tree(const SbCall *call) {
  SbName tree = call->names[0];
  const char *path = call->names->path;
  size_t length = 0;
  if (*path != '/') return -EBADF;
  do {
    if (!path[length]) return 0;
    tree.path[length] = '/';
    length += 1 + strcspn(path + length + 1, "/");
    tree.path[length] = '\0';
  } while (sb_view_has_below(tree.path));
  SB_AUTO(sb_found_close) SbFound found = {.file = -1};
  struct stat host;
  /* /proc and /dev/pts are the host's, but only some of their names are shown. */
  bool is_plain = strncmp(path, "/proc", strlen("/proc")) != 0 &&
                  !sb_view_find(call->caller, &tree, 0, &found) && found.file >= 0 &&
                  strcmp(found.path, tree.path) == 0 && !found.has_devices &&
                  lstat(tree.path, &host) == 0 && S_ISDIR(host.st_mode) &&
                  host.st_ino == found.status.st_ino && host.st_dev == found.status.st_dev;
  return (long)(2 * length + is_plain);
}

bool sb_take_preload_call(const SbNotice *notice, const SbCall *call, long *outcome) {
  const SbName *name = call->names;
  if (call->operation == SB_READLINK && name->directory == SB_ASK_FOR_TREE)
    return *outcome = find_tree(call), true;
  bool reads = call->operation == SB_READ;
  if (!reads && call->operation != SB_ACCESS) return false;
  bool is_list = strcmp(name->path, LIST) == 0;
  if (!is_list && strcmp(name->path, LIBRARY) != 0) return false;
  if (!is_compiler(call->caller) || has_own_list(call) || !can_load()) return false;
  if (!reads) return *outcome = 0, true;
  int file = is_list ? in_memory(LIBRARY, strlen(LIBRARY)) : in_memory(library, sizeof library);
  return *outcome = sb_reply_with(notice, file, call->flags & O_CLOEXEC), true;
}
