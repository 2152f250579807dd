/* Which calls the supervisor takes, and where each keeps its arguments. One table makes both the
   filter and the copies, so the two cannot disagree. */
#include "programs/supervisor/call.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/system.h"

enum {
  WRITING = O_WRONLY | O_RDWR | O_CREAT,
  NOT_PLAIN = O_CLOEXEC | O_NOCTTY | O_NONBLOCK | O_DIRECTORY | O_NOFOLLOW | O_PATH,
  SMALLEST_PAGE = 4096,
  USUAL_PATH = 256,
};

/* A letter for each argument: a directory, a path, flags, a mode, a link's text, flags of the
   lookup, a plain value, or a Descriptor in place of a path. Times are t, or u and s in the older
   microseconds and seconds. After them, "!" says that a last link is not followed, and "?" that the
   path may be empty. */
static const struct Shape {
  int number;
  SbOperation operation;
  const char *arguments;
} shapes[] = {
    {SYS_openat, SB_OPEN, "dpfm"},
    {SYS_newfstatat, SB_STAT, "dpvk"},
    {SYS_statx, SB_STATX, "dpkvv"},
    {SYS_readlinkat, SB_READLINK, "dpvv!?"},
    {SYS_mkdirat, SB_MKDIR, "dpm!"},
    {SYS_unlinkat, SB_UNLINK, "dpf!"},
    {SYS_renameat2, SB_RENAME, "dpdpf!"},
    {SYS_linkat, SB_LINK, "dpdpk"},
    {SYS_symlinkat, SB_SYMLINK, "ldp!"},
    {SYS_fchmodat, SB_CHMOD, "dpm"},
    {SYS_fchmod, SB_CHMOD, "Dm"},
    {SYS_utimensat, SB_TOUCH, "dptk"},
    {SYS_faccessat, SB_ACCESS, "dpf"},
    {SYS_faccessat2, SB_ACCESS, "dpfk"},
    {SYS_mknodat, SB_MKNOD, "dpv!"},
    {SYS_truncate, SB_TRUNCATE, "pv"},
    {SYS_statfs, SB_STATFS, "pv"},
    {SYS_fchownat, SB_CHOWN, "dpvvk"},
    {SYS_fchown, SB_CHOWN, "Dvv"},
    {SYS_getxattr, SB_GETXATTR, "plvv"},
    {SYS_lgetxattr, SB_GETXATTR, "plvv!"},
    {SYS_listxattr, SB_LISTXATTR, "pvv"},
    {SYS_llistxattr, SB_LISTXATTR, "pvv!"},
    {SYS_setxattr, SB_SETXATTR, "plvvv"},
    {SYS_lsetxattr, SB_SETXATTR, "plvvv!"},
    {SYS_fsetxattr, SB_SETXATTR, "Dlvvv"},
    {SYS_removexattr, SB_REMOVEXATTR, "pl"},
    {SYS_lremovexattr, SB_REMOVEXATTR, "pl!"},
    {SYS_fremovexattr, SB_REMOVEXATTR, "Dl"},
    {SYS_execve, SB_EXEC, "pv"},
    {SYS_execveat, SB_EXEC, "dpvvk"},
    {SYS_chdir, SB_CHDIR, "p"},
    {SYS_inotify_add_watch, SB_WATCH, "vpv"},
    {SYS_getcwd, SB_GETCWD, "vv"},
#ifdef SYS_renameat
    {SYS_renameat, SB_RENAME, "dpdp!"},
#endif
#ifdef SYS_open
    {SYS_open, SB_OPEN, "pfm"},
    {SYS_creat, SB_OPEN, "pm"},
    {SYS_mkdir, SB_MKDIR, "pm!"},
    {SYS_unlink, SB_UNLINK, "p!"},
    {SYS_rmdir, SB_RMDIR, "p!"},
    {SYS_rename, SB_RENAME, "pp!"},
    {SYS_link, SB_LINK, "pp"},
    {SYS_symlink, SB_SYMLINK, "lp!"},
    {SYS_chmod, SB_CHMOD, "pm"},
    {SYS_access, SB_ACCESS, "pf"},
    {SYS_mknod, SB_MKNOD, "pv!"},
    {SYS_stat, SB_STAT, "pv"},
    {SYS_lstat, SB_STAT, "pv!"},
    {SYS_readlink, SB_READLINK, "pvv!"},
    {SYS_chown, SB_CHOWN, "pvv"},
    {SYS_lchown, SB_CHOWN, "pvv!"},
    {SYS_utime, SB_TOUCH, "ps"},
    {SYS_utimes, SB_TOUCH, "pu"},
    {SYS_futimesat, SB_TOUCH, "dpu"},
#endif
};

static bool is_taken(const struct Shape *shape, SbCalls calls) {
  if (calls == SB_RENAMES) return shape->operation == SB_RENAME;
  return calls == SB_EVERY || shape->operation < SB_STAT;
}

static unsigned index_of(const struct Shape *shape, char letter) {
  return (unsigned)(strchr(shape->arguments, letter) - shape->arguments);
}

void sb_call_rules(SbRules *rules, SbCalls calls) {
  /* Once ours had closed, a listener of the sandbox's own could let every call through. */
  SB_ADD_RULES(rules, {SYS_seccomp, FAIL(EPERM), HAS_ALL(1, SECCOMP_FILTER_FLAG_NEW_LISTENER)});
  for (const struct Shape *shape = shapes; shape < shapes + SB_COUNT(shapes); shape++) {
    if (!is_taken(shape, calls)) continue;
    int number = shape->number;
    SbOperation operation = shape->operation;
    bool opens = operation == SB_OPEN;
    if (calls != SB_EVERY && strchr(shape->arguments, 'f') && (opens || operation == SB_ACCESS)) {
      unsigned flags = index_of(shape, 'f');
      if (opens && calls == SB_READS)
        SB_ADD_RULES(rules, {number, ASK, HAS_NONE(flags, NOT_PLAIN)});
      SB_ADD_RULES(rules, {number, ALLOW, HAS_NONE(flags, opens ? WRITING : W_OK)});
    } else if ((operation == SB_STAT || operation == SB_STATX) && strchr(shape->arguments, 'k')) {
      /* This is how libc makes fstat. With a path as well, it gives the metadata of a host file. */
      SB_ADD_RULES(rules, {number, ALLOW, HAS_ALL(index_of(shape, 'k'), AT_EMPTY_PATH)});
    } else if (calls != SB_EVERY && *shape->arguments == 'D') {
      SB_ADD_RULES(rules, {number, ALLOW, HAS_NONE(index_of(shape, 'm'), S_ISGID)});
    }
    SB_ADD_RULES(rules, {number, ASK, ALWAYS});
  }
}

bool sb_is_plain_read(const SbCall *call) {
  return call->operation == SB_READ && !(call->flags & NOT_PLAIN);
}

/* Before version 23, Docker's default filter refuses the quick way. */
bool sb_transfer(pid_t caller, uint64_t address, void *bytes, size_t size, bool puts) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process */
  struct iovec ours = {bytes, size}, theirs = {(void *)(uintptr_t)address, size};
  ssize_t done = (puts ? process_vm_writev : process_vm_readv)(caller, &ours, 1, &theirs, 1, 0);
  if (done < 0 && (errno == EPERM || errno == ENOSYS)) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/mem", caller);
    SB_AUTO(sb_close) int memory = open(path, O_RDWR | O_CLOEXEC);
    done = puts ? pwrite(memory, bytes, size, (off_t)address)
                : pread(memory, bytes, size, (off_t)address);
  }
  return done == (ssize_t)size || (errno = EFAULT, false);
}

/* No read crosses a page, since the next one may not be mapped. */
static bool copy_text(pid_t caller, uint64_t address, char into[PATH_MAX]) {
  for (size_t done = 0, size; done < PATH_MAX; done += size) {
    size = sb_min(SMALLEST_PAGE - (address + done) % SMALLEST_PAGE, PATH_MAX - done);
    size = sb_min(size, USUAL_PATH);
    if (!sb_transfer(caller, address + done, into + done, size, false)) return false;
    if (memchr(into + done, '\0', size)) return true;
  }
  return errno = ENAMETOOLONG, false;
}

static bool copy_times(SbCall *call, char letter, uint64_t address) {
  long given[4];
  call->times[0] = call->times[1] = (struct timespec){0, UTIME_NOW};
  if (!address) return true;
  if (!sb_transfer(call->caller, address, given, sizeof given / (letter == 's' ? 2 : 1), false))
    return false;
  for (size_t i = 0; i < 2; i++) {
    long part = letter == 's' ? 0 : given[2 * i + 1];
    if (letter == 'u') part = part < 0 || part >= 1000000 ? -1 : part * 1000;
    call->times[i] = (struct timespec){given[letter == 's' ? i : 2 * i], part};
  }
  return true;
}

static bool copy_argument(SbCall *call, char letter, uint64_t value, size_t *value_count) {
  SbName *name = &call->names[sb_min(call->name_count, 1)];
  switch (letter) {
  case 'd':
    name->directory = (int)value;
    return true;
  case 'D':
    name->directory = (int)value == AT_FDCWD ? -1 : (int)value;
    /* fall through */
  case 'p':
    call->name_count++;
    *name->path = '\0';
    if (letter == 'p' && (value || call->operation != SB_TOUCH))
      return copy_text(call->caller, value, name->path);
    /* fall through */
  case '?':
    call->lookup |= AT_EMPTY_PATH;
    return true;
  case '!':
    call->lookup |= AT_SYMLINK_NOFOLLOW;
    return true;
  case 'k':
    call->lookup |= (int)value;
    return true;
  case 'f':
    call->flags = (int)value;
    return true;
  case 'm':
    call->mode =
        (mode_t)value & (ACCESSPERMS | S_ISVTX | (call->operation == SB_CHMOD ? S_ISGID : 0));
    return true;
  case 'v':
    call->values[(*value_count)++] = value;
    return true;
  case 'l':
    return copy_text(call->caller, value, call->text);
  default:
    return copy_times(call, letter, value);
  }
}

bool sb_call_copy(SbCall *call, pid_t caller, const struct seccomp_data *data) {
  const struct Shape *shape = shapes;
  while (shape->number != data->nr)
    if (++shape == shapes + SB_COUNT(shapes)) return errno = ENOSYS, false;
  call->operation = shape->operation;
  call->caller = caller;
  call->flags = shape->operation == SB_OPEN ? O_WRONLY | O_CREAT | O_TRUNC : 0; /* as creat has */
  call->lookup = 0;
  call->mode = 0;
  call->name_count = 0;
  call->path_argument = strcspn(shape->arguments, "p");
  call->names[0].directory = call->names[1].directory = AT_FDCWD;
  for (size_t i = 0, value_count = 0; shape->arguments[i]; i++) {
    uint64_t value = i < SB_COUNT(data->args) ? data->args[i] : 0;
    if (!copy_argument(call, shape->arguments[i], value, &value_count)) return false;
  }
  bool writes = call->flags & (WRITING | O_TRUNC) && !(call->flags & O_PATH);
  if (call->operation == SB_OPEN && !writes) call->operation = SB_READ;
  if (call->operation == SB_UNLINK && call->flags & AT_REMOVEDIR) call->operation = SB_RMDIR;
  return true;
}
