/* Names in directories: looking at them, making, moving and removing them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/flush.h"
#include "common/kernel.h"
#include "common/remove.h"
#include "common/system.h"
#include "programs/stage/staged.h"

#define OPAQUE "user.overlay.opaque"
#define ORIGIN "user.overlay.origin"

enum { LOCK_SECONDS = 120, LOCK_PAUSE_MICROSECONDS = 2000 };

static int open_below(int root, const char *path, int flags) {
  uint64_t beneath = root == AT_FDCWD ? 0 : RESOLVE_BENEATH;
  return sb_open_resolved(root, path, flags, RESOLVE_NO_SYMLINKS | beneath);
}

/* Below `root`, the names ".." and `top`, which is in that, lead to `directory`. */
static struct {
  int root, directory;
  char top[NAME_MAX];
} graft = {-1, -1, ""};

static int set_graft(lua_State *L) { /* (root, top, directory or nil) */
  snprintf(graft.top, sizeof graft.top, "%s", luaL_checkstring(L, 2));
  graft.directory = (int)luaL_optinteger(L, 3, -1);
  graft.root = graft.directory < 0 ? -1 : (int)luaL_checkinteger(L, 1);
  return 0;
}

int sb_entry_root(int root, const char **path) {
  if (root != graft.root) return root;
  size_t size = strlen(graft.top);
  if (strcmp(*path, "..") != 0 && strncmp(*path, graft.top, size) != 0) return root;
  *path += sb_min(strlen(*path), size + 1);
  return graft.directory;
}

SbEntry sb_entry(lua_State *L, int index) {
  const char *path = luaL_checkstring(L, index + 1);
  int root = sb_entry_root((int)luaL_checkinteger(L, index), &path);
  const char *slash = strrchr(path, '/');
  SbEntry entry = {.parent = -1, .name = slash ? slash + 1 : *path ? path : ".", .path = path};
  char parent[PATH_MAX] = ".";
  errno = ENAMETOOLONG;
  if (strlen(path) >= sizeof parent) return entry;
  if (slash) snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
  entry.parent = open_below(root, parent, O_PATH | O_DIRECTORY);
  return entry;
}

int sb_entry_finish(lua_State *L, SbEntry *entry, bool ok, const char *action) {
  int error = errno;
  sb_close(&entry->parent);
  if (ok) return 0;
  lua_newtable(L);
  lua_pushstring(L, sb_errno_code(error));
  lua_setfield(L, -2, "code");
  lua_pushfstring(L, "cannot %s %s: %s", action, entry->path, strerror(error));
  lua_setfield(L, -2, "message");
  return lua_error(L);
}

static int open_directory(const SbEntry *entry) {
  return entry->parent < 0 ? -1 : open_below(entry->parent, entry->name, O_RDONLY | O_DIRECTORY);
}

static int open_root(lua_State *L) { /* (absolute path) -> root */
  SbEntry entry = {.parent = -1, .path = luaL_checkstring(L, 1)};
  int root = open_below(AT_FDCWD, entry.path, O_PATH | O_DIRECTORY);
  sb_entry_finish(L, &entry, root >= 0, "open");
  lua_pushinteger(L, root);
  return 1;
}

static int close_root(lua_State *L) {
  close((int)luaL_checkinteger(L, 1));
  return 0;
}

static const char *type_of(const struct statx *status) {
  if (S_ISREG(status->stx_mode)) return "file";
  if (S_ISDIR(status->stx_mode)) return "directory";
  if (S_ISLNK(status->stx_mode)) return "link";
  bool is_zero = status->stx_rdev_major == 0 && status->stx_rdev_minor == 0;
  return S_ISCHR(status->stx_mode) && is_zero ? "whiteout" : "other";
}

static void set_integer(lua_State *L, const char *key, lua_Unsigned value) {
  lua_pushinteger(L, (lua_Integer)value);
  lua_setfield(L, -2, key);
}

static lua_Unsigned nanoseconds(struct statx_timestamp time) {
  return (lua_Unsigned)time.tv_sec * 1000000000U + time.tv_nsec;
}

static int entry_stat(lua_State *L) {
  SbEntry entry = sb_entry(L, 1);
  struct statx status = {0};
  bool found = entry.parent >= 0 && statx(entry.parent, entry.name, AT_SYMLINK_NOFOLLOW,
                                          STATX_BASIC_STATS | STATX_BTIME, &status) == 0;
  bool absent = !found && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
  sb_entry_finish(L, &entry, found || absent, "look at");
  if (absent) return lua_pushnil(L), 1;
  lua_createtable(L, 0, 8);
  lua_pushstring(L, type_of(&status));
  lua_setfield(L, -2, "type");
  set_integer(L, "mode", status.stx_mode & ACCESSPERMS);
  set_integer(L, "size", status.stx_size);
  set_integer(L, "inode", status.stx_ino);
  set_integer(L, "modified", nanoseconds(status.stx_mtime));
  set_integer(L, "changed", nanoseconds(status.stx_ctime));
  if (status.stx_mask & STATX_BTIME) set_integer(L, "born", nanoseconds(status.stx_btime));
  return 1;
}

static int entry_list(lua_State *L) { /* -> names, whether it is opaque */
  SbEntry entry = sb_entry(L, 1);
  int fd = open_directory(&entry);
  DIR *directory = fd < 0 ? NULL : fdopendir(fd);
  if (!directory) return sb_entry_finish(L, &entry, false, "list");
  lua_newtable(L);
  lua_Integer count = 0;
  for (struct dirent *found; errno = 0, (found = readdir(directory));) {
    if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0) continue;
    lua_pushstring(L, found->d_name);
    lua_rawseti(L, -2, ++count);
  }
  int error = errno;
  char mark = 0;
  lua_pushboolean(L, fgetxattr(fd, OPAQUE, &mark, 1) == 1 && mark == 'y');
  closedir(directory);
  errno = error;
  return sb_entry_finish(L, &entry, !error, "list") + 2;
}

static int entry_mkdir(lua_State *L) { /* (root, path, mode) */
  mode_t mode = (mode_t)luaL_checkinteger(L, 3);
  SbEntry entry = sb_entry(L, 1);
  bool ok = entry.parent >= 0 && (mkdirat(entry.parent, entry.name, mode) == 0 || errno == EEXIST);
  return sb_entry_finish(L, &entry, ok, "create");
}

/* Makes a layer's directory show what is under it. Without an origin, overlayfs would list the
   whiteouts of one that only this layer has. */
static int entry_mark(lua_State *L) {
  SbEntry entry = sb_entry(L, 1);
  int fd = open_directory(&entry);
  bool ok = fd >= 0 &&
            (fgetxattr(fd, ORIGIN, NULL, 0) >= 0 || fsetxattr(fd, ORIGIN, "", 0, 0) == 0) &&
            (fgetxattr(fd, OPAQUE, NULL, 0) < 0 || fremovexattr(fd, OPAQUE) == 0);
  sb_close(&fd);
  return sb_entry_finish(L, &entry, ok, "set an extended attribute of");
}

static int entry_whiteout(lua_State *L) {
  SbEntry entry = sb_entry(L, 1);
  bool ok = entry.parent >= 0 && mknodat(entry.parent, entry.name, S_IFCHR, 0) == 0;
  return sb_entry_finish(L, &entry, ok, "record the deletion of");
}

static int entry_restore(lua_State *L) { /* (root, path, mode, modified?) */
  mode_t mode = (mode_t)luaL_checkinteger(L, 3);
  lua_Integer time = luaL_optinteger(L, 4, 0);
  struct timespec times[] = {{0, UTIME_OMIT}, {time / 1000000000, time % 1000000000}};
  SbEntry entry = sb_entry(L, 1);
  int fd = open_directory(&entry);
  if (fd < 0 && errno == ENOTDIR) fd = sb_entry_read(&entry);
  if (fd >= 0 && time) futimens(fd, times);
  bool ok = fd >= 0 && fchmod(fd, mode) == 0;
  sb_close(&fd);
  return sb_entry_finish(L, &entry, ok, "set the mode of");
}

static int entry_link(lua_State *L) { /* (root, path, root, path) -> whether it could */
  SbEntry from = sb_entry(L, 1), to = sb_entry(L, 3);
  lua_pushboolean(L, linkat(from.parent, from.name, to.parent, to.name, 0) == 0);
  sb_close(&from.parent);
  sb_close(&to.parent);
  return 1;
}

static int entry_rename(lua_State *L) { /* (root, path, root, path) */
  SbEntry from = sb_entry(L, 1), to = sb_entry(L, 3);
  bool ok = from.parent >= 0 && to.parent >= 0 &&
            renameat(from.parent, from.name, to.parent, to.name) == 0;
  sb_close(&from.parent);
  return sb_entry_finish(L, &to, ok, "move a file to");
}

static int entry_rmdir(lua_State *L) { /* -> whether it was there and empty */
  SbEntry entry = sb_entry(L, 1);
  lua_pushboolean(L, unlinkat(entry.parent, entry.name, AT_REMOVEDIR) == 0);
  return sb_entry_finish(L, &entry, true, "remove") + 1;
}

static int entry_remove(lua_State *L) { /* (root, path, in use): with all below it */
  SbEntry entry = sb_entry(L, 1);
  if (entry.parent >= 0) errno = sb_remove_tree(entry.parent, entry.name, !lua_toboolean(L, 3));
  return sb_entry_finish(L, &entry, errno == 0 || errno == ENOENT, "remove");
}

static int entry_check_writable(lua_State *L) {
  SbEntry entry = sb_entry(L, 1);
  bool ok = entry.parent >= 0 && faccessat(entry.parent, entry.name, W_OK | X_OK, AT_EACCESS) == 0;
  return sb_entry_finish(L, &entry, ok, "write in");
}

static int entry_sync(lua_State *L) { /* (root, path, its whole file system) */
  SbEntry entry = sb_entry(L, 1);
  int fd = open_directory(&entry);
  if (fd < 0) fd = sb_entry_read(&entry);
  bool ok =
      fd < 0 ? errno == ENOENT : (lua_toboolean(L, 3) ? sb_flush_file_system(fd) : fsync(fd)) == 0;
  sb_close(&fd);
  return sb_entry_finish(L, &entry, ok, "flush");
}

/* A sandbox could hold the lock on a workspace, so that wait has an end. */
static bool lock_directory(int fd) {
  for (double deadline = sb_now() + LOCK_SECONDS; flock(fd, LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK || sb_now() > deadline) return false;
    usleep(LOCK_PAUSE_MICROSECONDS);
  }
  return true;
}

static int entry_lock(lua_State *L) { /* (root, a file, or "" for the root) -> what holds it */
  SbEntry entry = sb_entry(L, 1);
  int flags = *entry.path ? O_RDWR | O_CREAT : O_RDONLY;
  int fd = openat(entry.parent, entry.name, flags | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (fd >= 0 && !(*entry.path ? flock(fd, LOCK_EX) == 0 : lock_directory(fd))) sb_close(&fd);
  if (!*entry.path) entry.path = "the workspace";
  lua_pushinteger(L, fd);
  return sb_entry_finish(L, &entry, fd >= 0, "lock") + 1;
}

void sb_entries_register(lua_State *L) {
  static const luaL_Reg functions[] = {{"open", open_root},
                                       {"close", close_root},
                                       {"stat", entry_stat},
                                       {"list", entry_list},
                                       {"mkdir", entry_mkdir},
                                       {"mark", entry_mark},
                                       {"link", entry_link},
                                       {"whiteout", entry_whiteout},
                                       {"rename", entry_rename},
                                       {"rmdir", entry_rmdir},
                                       {"remove", entry_remove},
                                       {"sync", entry_sync},
                                       {"lock", entry_lock},
                                       {"check_writable", entry_check_writable},
                                       {"restore", entry_restore},
                                       {"graft", set_graft},
                                       {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}
