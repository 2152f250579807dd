#include "keeper/devices.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "common/system.h"

static bool write_text(const char *path, const char *text) {
  SB_AUTO(sb_close) int fd = open(path, O_WRONLY | O_CLOEXEC);
  return fd >= 0 && sb_write_all(fd, text, strlen(text));
}

/* Root in a container may lack CAP_SYS_ADMIN, but has it in a user namespace of its own. */
static bool enter_mount_namespace(void) {
  if (unshare(CLONE_NEWNS) == 0) return true;
  return unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && write_text("/proc/self/setgroups", "deny") &&
         write_text("/proc/self/uid_map", "0 0 1") && write_text("/proc/self/gid_map", "0 0 1");
}

static bool make_read_only(const char *path) {
  struct statvfs status;
  if (statvfs(path, &status) != 0 || status.f_flag & ST_RDONLY) return true;
  unsigned long kept = status.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC); /* the same as MS_* */
  return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL) == 0;
}

bool sb_seal_devices(void) {
  /* In a container each node may be a mount of its own. */
  static const char *const nodes[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                      "/dev/random", "/dev/urandom", "/dev/tty"};
  if (!enter_mount_namespace()) return false;
  make_read_only("/dev");
  for (size_t i = 0; i < SB_COUNT(nodes); i++)
    if (!make_read_only(nodes[i])) return false;
  return true;
}
