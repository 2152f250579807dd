/* Performs a confined sandbox's calls on paths, in its view. Each works on the descriptor that the
   lookup gave, and fails as it would on bubblewrap's mounts. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/system.h"
#include "common/warden.h"
#include "programs/supervisor/confine.h"
#include "programs/supervisor/preload.h"

#define TERMINAL makedev(5, 0)
#define NEW_TERMINAL makedev(5, 2)
enum { CREATE_TRIES = 8 };

static long result(long value) { return value < 0 ? -errno : value; }

mode_t sb_borrow_umask(pid_t caller) {
  long mask = sb_process_status(caller, "\nUmask:", 8);
  return umask(mask < 0 ? S_IRWXG | S_IRWXO : (mode_t)mask);
}

int sb_find_vacancy(const SbFound *found, SbFound *parent, const char **name) {
  if (found->file >= 0) return EEXIST;
  int failure = sb_view_parent(found->path, parent, name);
  return failure ? failure : parent->is_writable ? 0 : EROFS;
}

/* The sweep has to look into each directory of the host's, and a warden measures the sandbox's own.
   Neither has more rights than their owner. */
static bool must_stay_open(const SbFound *place) {
  return !place->is_own || getenv(SB_MEASURED_VARIABLE);
}

static mode_t keep_open(const SbFound *place, mode_t mode) {
  return must_stay_open(place) ? mode | S_IRUSR | S_IXUSR : mode;
}

/* Gives the new descriptor for SB_OPEN. */
static long create(const SbCall *call, const SbFound *found) {
  SB_AUTO(sb_found_close) SbFound parent = {.file = -1};
  const char *name;
  int failure = sb_find_vacancy(found, &parent, &name);
  if (failure) return -failure;
  if (found->has_slash && call->operation != SB_MKDIR) return -ENOENT;
  mode_t own = sb_borrow_umask(call->caller), type = (mode_t)call->values[0] & S_IFMT;
  long outcome = -EPERM;
  if (call->operation == SB_OPEN)
    outcome = result(openat(parent.file, name, call->flags | O_EXCL | O_CLOEXEC, call->mode));
  else if (call->operation == SB_SYMLINK)
    outcome = result(symlinkat(call->text, parent.file, name));
  else if (call->operation == SB_MKNOD && !S_ISCHR(type) && !S_ISBLK(type))
    outcome = result(mknodat(parent.file, name, type | (call->values[0] & ACCESSPERMS), 0));
  if (call->operation == SB_MKDIR) {
    umask(~keep_open(&parent, ~umask(0)));
    outcome = result(mkdirat(parent.file, name, keep_open(&parent, call->mode)));
  }
  umask(own);
  if (outcome >= 0) sb_view_forget(found->path);
  return outcome;
}

static int reopen(int file, int flags, mode_t mode) {
  flags &= ~(O_NOFOLLOW | O_CREAT);
  return open(sb_handle(0, file).text, flags | O_NOCTTY | O_CLOEXEC, mode);
}

static long open_slowly(SbSlowCall *slow) {
  int fd = reopen(slow->file, slow->flags, 0);
  return fd < 0 ? -errno : sb_reply_lend(&slow->notice, fd, slow->flags & O_CLOEXEC);
}

/* The kernel does not pass on a descriptor of O_PATH, but one for reading does all that it does. */
static long open_place(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  bool is_plain = S_ISDIR(found->status.st_mode) || S_ISREG(found->status.st_mode);
  int fd = is_plain ? reopen(found->file, O_RDONLY, 0) : -1;
  return fd < 0 ? sb_redirect(notice, call, found)
                : sb_reply_with(notice, fd, call->flags & O_CLOEXEC);
}

static long open_found(const SbNotice *notice, const SbCall *call, SbFound *found) {
  int flags = call->flags;
  mode_t type = found->status.st_mode;
  if (flags & O_DIRECTORY && !S_ISDIR(type)) return -ENOTDIR;
  if (flags & O_PATH) return open_place(notice, call, found);
  if (flags & O_CREAT && flags & O_EXCL) return -EEXIST;
  if (S_ISLNK(type)) return -ELOOP;
  bool is_device = S_ISCHR(type) || S_ISBLK(type), is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
  bool writes = flags & (O_ACCMODE | O_TRUNC | O_CREAT) && S_ISDIR(type) && !is_nameless;
  if (writes) return -EISDIR;
  writes = flags & (O_ACCMODE | O_TRUNC) && (S_ISREG(type) || is_nameless);
  if (writes && !found->is_writable) return type & ACCESSPERMS ? -EROFS : -EACCES;
  if (is_device && !found->has_devices) return -EACCES;
  if (S_ISCHR(type) && found->status.st_rdev == TERMINAL) { /* which would be our own */
    SbName own;
    snprintf(own.path, sizeof own.path, "/dev/pts/%d", sb_terminal_of(call->caller));
    if (sb_view_find(call->caller, &own, 0, found) || found->file < 0) return -ENXIO;
  }
  if ((S_ISFIFO(type) || found->status.st_rdev == NEW_TERMINAL) && !sb_can_keep(1)) return -ENFILE;
  if (S_ISFIFO(type)) {
    SbSlowCall slow = {*notice, open_slowly, .file = found->file, .socket = -1, .flags = flags};
    found->file = -1;
    return sb_reply_later(&slow);
  }
  if (found->is_made_up) sb_view_furnish(found->path);
  mode_t own = is_nameless ? sb_borrow_umask(call->caller) : 0;
  int fd = reopen(found->file, flags, call->mode);
  if (is_nameless) umask(own);
  if (fd >= 0 && found->status.st_rdev == NEW_TERMINAL && !sb_view_own_terminal(fd))
    return close(fd), -ENOSPC; /* they come from the host's supply */
  return sb_reply_with(notice, fd, flags & O_CLOEXEC);
}

static long open_file(const SbNotice *notice, const SbCall *call, SbFound *found) {
  int flags = call->flags, only_new = O_CREAT | O_EXCL;
  bool follows = !(flags & O_NOFOLLOW) && (flags & only_new) != only_new;
  for (int tries = 0; tries < CREATE_TRIES; tries++) { /* the host may make it meanwhile */
    int failure = sb_view_find(call->caller, call->names, follows ? 0 : AT_SYMLINK_NOFOLLOW, found);
    if (failure || !sb_is_waiting(notice)) return failure ? -failure : SB_ANSWERED;
    if (found->file >= 0) return open_found(notice, call, found);
    if (!(flags & O_CREAT) || flags & O_PATH) return -ENOENT;
    if (call->names->path[strlen(call->names->path) - 1] == '/') return -EISDIR;
    long fd = create(call, found);
    if (fd >= 0) return sb_reply_with(notice, (int)fd, flags & O_CLOEXEC);
    if (fd != -EEXIST || flags & O_EXCL) return fd;
  }
  return -EEXIST;
}

/* "." and ".." lead to a directory, but are not its name. */
static bool ends_in_dots(const char *path) {
  size_t end = strlen(path), dots = 0;
  while (end > 0 && path[end - 1] == '/')
    end--;
  while (dots < end && path[end - 1 - dots] == '.')
    dots++;
  return dots >= 1 && dots <= 2 && (dots == end || path[end - 1 - dots] == '/');
}

/* The directory from which a name can be taken, or in which it can be replaced. */
static int find_holder(const SbName *given, const SbFound *found, SbFound *parent,
                       const char **name) {
  if (ends_in_dots(given->path) || found->is_nameless) return EINVAL;
  int failure = sb_view_parent(found->path, parent, name);
  if (failure || !parent->is_writable) return failure ? failure : EROFS;
  return found->file >= 0 && found->is_top ? EBUSY : 0;
}

static long remove_name(const SbCall *call, const SbFound *found) {
  SB_AUTO(sb_found_close) SbFound parent = {.file = -1};
  const char *name;
  int failure = find_holder(call->names, found, &parent, &name);
  if (failure) return -failure;
  if (found->has_slash && !S_ISDIR(found->status.st_mode)) return -ENOTDIR;
  return result(unlinkat(parent.file, name, call->operation == SB_RMDIR ? AT_REMOVEDIR : 0));
}

static long give_name(const SbCall *call, const SbFound *found) {
  SB_AUTO(sb_found_close) SbFound second = {.file = -1};
  SB_AUTO(sb_found_close) SbFound from = {.file = -1};
  SB_AUTO(sb_found_close) SbFound to = {.file = -1};
  const char *old, *name;
  int failure = sb_view_find(call->caller, call->names + 1, SB_AS_ENTRY, &second);
  if (failure) return -failure;
  if (call->operation == SB_LINK) {
    if ((failure = sb_find_vacancy(&second, &to, &name))) return -failure;
    if (second.has_slash) return -ENOENT;
    if (found->mount != to.mount) return -EXDEV;
    if (linkat(AT_FDCWD, sb_handle(0, found->file).text, to.file, name, AT_SYMLINK_FOLLOW) != 0)
      return -errno;
    sb_view_forget(second.path);
    return 0;
  }
  failure = find_holder(call->names, found, &from, &old);
  int refusal = find_holder(call->names + 1, &second, &to, &name);
  if (from.file >= 0 && to.file >= 0 && from.mount != to.mount) return -EXDEV;
  if (failure || refusal) return -(failure ? failure : refusal);
  if (call->flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)) return -EINVAL;
  bool is_directory = S_ISDIR(found->status.st_mode), is_exchange = call->flags & RENAME_EXCHANGE;
  bool is_taken = second.file >= 0 && call->flags; /* `mv file directory/` wants EEXIST */
  if (!is_directory && (found->has_slash || (second.has_slash && !is_taken))) return -ENOTDIR;
  if (renameat2(from.file, old, to.file, name, (unsigned)call->flags) != 0) return -errno;
  if (is_directory || is_exchange)
    sb_view_move(found->path, second.path, is_exchange);
  else
    sb_view_forget(second.path);
  return 0;
}

static char attribute[XATTR_SIZE_MAX];

static long change(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  const uint64_t *values = call->values;
  SbHandle handle = sb_handle(0, found->file); /* it leads to a link itself, not through it */
  mode_t type = found->status.st_mode;
  if (!found->is_writable && !sb_view_is_being_written(call->caller, call->names, found))
    return -EROFS;
  switch (call->operation) {
  case SB_CHMOD:
    return result(
        sb_change_mode(found->file, S_ISDIR(type) ? keep_open(found, call->mode) : call->mode));
  case SB_CHOWN:
    return result(fchownat(found->file, "", (uid_t)values[0], (gid_t)values[1], AT_EMPTY_PATH));
  case SB_TOUCH:
    return result(utimensat(AT_FDCWD, handle.text, call->times, 0));
  case SB_TRUNCATE:
    return result(truncate(handle.text, (off_t)values[0]));
  case SB_REMOVEXATTR:
    return result(removexattr(handle.text, call->text));
  default:
    if (values[1] > sizeof attribute) return -E2BIG;
    /* An access control list sets the mode too. */
    if (S_ISDIR(type) && must_stay_open(found) && strncmp(call->text, "system.", 7) == 0)
      return -EOPNOTSUPP;
    if (sb_caller_read(notice, values[0], attribute, values[1])) return -EFAULT;
    return result(setxattr(handle.text, call->text, attribute, values[1], (int)values[2]));
  }
}

/* Writes `size` bytes of an answer, or passes an error on. */
static long give(const SbNotice *notice, uint64_t address, const void *bytes, long size) {
  return size > 0 && sb_caller_write(notice, address, bytes, (size_t)size) ? -EFAULT : size;
}

static long examine(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  const uint64_t *values = call->values;
  size_t room = sb_min(values[1], sizeof attribute);
  struct statx extended;
  struct statfs system;
  long size;
  switch (call->operation) {
  case SB_STAT:
    return sb_caller_write(notice, values[0], &found->status, sizeof found->status);
  case SB_STATX:
    if (statx(found->file, "", AT_EMPTY_PATH, (unsigned)values[0], &extended) != 0) return -errno;
    return sb_caller_write(notice, values[1], &extended, sizeof extended);
  case SB_STATFS:
    if (fstatfs(found->file, &system) != 0) return -errno;
    if (!found->is_writable) system.f_flags |= ST_RDONLY;
    return sb_caller_write(notice, values[0], &system, sizeof system);
  case SB_ACCESS:
    if (call->flags && faccessat(found->file, "", call->flags, AT_EMPTY_PATH) != 0) return -errno;
    return call->flags & W_OK && !found->is_writable && !found->has_devices ? -EROFS : 0;
  case SB_READLINK:
    if (!S_ISLNK(found->status.st_mode) || (int)values[1] <= 0) return -EINVAL;
    if ((size = sb_view_read_link(call->caller, found, attribute))) return -size;
    return give(notice, values[0], attribute, (long)sb_min(strlen(attribute), room));
  case SB_GETXATTR:
    size = result(getxattr(sb_handle(0, found->file).text, call->text, attribute, room));
    return room ? give(notice, values[0], attribute, size) : size;
  default:
    size = result(listxattr(sb_handle(0, found->file).text, attribute, room));
    return room ? give(notice, values[0], attribute, size) : size;
  }
}

static long name_directory(const SbNotice *notice, const SbCall *call, SbFound *found) {
  int failure = sb_view_find(call->caller, &(SbName){AT_FDCWD, ""}, AT_EMPTY_PATH, found);
  if (failure && failure != EACCES) return -failure;
  const char *path = *found->path ? found->path : "/";
  size_t size = strlen(path) + 1;
  return size > call->values[1] ? -ERANGE : give(notice, call->values[0], path, (long)size);
}

static long change_directory(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  struct stat now;
  if (!S_ISDIR(found->status.st_mode)) return -ENOTDIR;
  if (faccessat(found->file, "", X_OK, AT_EMPTY_PATH) != 0) return -errno;
  bool is_there = stat(sb_handle(call->caller, AT_FDCWD).text, &now) == 0 &&
                  now.st_ino == found->status.st_ino && now.st_dev == found->status.st_dev;
  return is_there ? 0 : sb_redirect(notice, call, found);
}

long sb_emulate(const SbNotice *notice, const SbCall *call) {
  SB_AUTO(sb_found_close) SbFound found; /* not cleared, since this runs so often */
  found.file = -1;
  SbOperation operation = call->operation;
  if (sb_is_redirected(notice, call))
    return operation == SB_EXEC ? sb_let_exec(notice) : SB_CONTINUE;
  long outcome;
  if (sb_take_preload_call(notice, call, &outcome)) return outcome;
  if (operation == SB_GETCWD) return name_directory(notice, call, &found);
  if (operation == SB_OPEN || operation == SB_READ) return open_file(notice, call, &found);
  if (operation == SB_EXEC) return sb_redirect_exec(notice, call, &found);
  enum { MAKES = 1 << SB_MKDIR | 1 << SB_SYMLINK | 1 << SB_MKNOD };
  enum { ON_ENTRY = MAKES | 1 << SB_UNLINK | 1 << SB_RMDIR | 1 << SB_RENAME };
  int lookup = ON_ENTRY >> operation & 1 ? SB_AS_ENTRY : call->lookup;
  if (operation == SB_LINK && !(lookup & AT_SYMLINK_FOLLOW)) lookup |= AT_SYMLINK_NOFOLLOW;
  if (operation == SB_WATCH && call->values[1] & IN_DONT_FOLLOW) lookup |= AT_SYMLINK_NOFOLLOW;
  int failure = sb_view_find(call->caller, call->names, lookup, &found);
  if (failure) return -failure;
  if (found.file < 0 && !(MAKES >> operation & 1)) return -ENOENT;
  if (!sb_is_waiting(notice)) return SB_ANSWERED;
  switch (operation) {
  case SB_MKDIR:
  case SB_SYMLINK:
  case SB_MKNOD:
    return create(call, &found);
  case SB_UNLINK:
  case SB_RMDIR:
    return remove_name(call, &found);
  case SB_RENAME:
  case SB_LINK:
    return give_name(call, &found);
  case SB_CHMOD:
  case SB_CHOWN:
  case SB_TOUCH:
  case SB_TRUNCATE:
  case SB_SETXATTR:
  case SB_REMOVEXATTR:
    return change(notice, call, &found);
  case SB_CHDIR:
    return change_directory(notice, call, &found);
  case SB_WATCH:
    return sb_redirect(notice, call, &found);
  default:
    return examine(notice, call, &found);
  }
}
