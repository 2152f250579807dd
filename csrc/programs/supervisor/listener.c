/* Takes the sandbox's calls from the kernel, and gives the script those that it could matter to.

   With namespaces, the supervisor grants and never forbids. What it protects is mounted read-only,
   and a call that it passes back to the kernel meets that mount, whatever its arguments have become
   by then. A chmod that sets the setgid bit meets nothing, and so is never passed back.

   Without namespaces, what the script passes is performed in the view, from the same copy. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/kernel.h"
#include "common/process_tree.h"
#include "common/system.h"
#include "programs/supervisor/confine.h"
#include "programs/supervisor/inet.h"
#include "programs/supervisor/supervisor.h"

enum { KEEPER = STDIN_FILENO, GUEST = STDOUT_FILENO, MAX_WATCHED = 1024, PARTING_MS = 2000 };

static int root = -1, guest = -1;
static SbNotice pending = {.listener = -1};
static SbCall call;
static SbCalls wanted; /* by the script */

/* Answers with the descriptor, or with errno if it is -1. Ours is closed first, or the caller's
   close would not be the last. */
static void respond_with(int fd) {
  sb_reply(&pending, sb_reply_lend(&pending, fd, call.flags & O_CLOEXEC));
}

static int offer(lua_State *L) { /* (which calls) */
  static const char *const names[] = {"renames", "writes", "reads", NULL};
  wanted = luaL_checkoption(L, 1, "renames", names);
  SbInet network = access("trust", F_OK) == 0 ? SB_INET_NAMESPACE : SB_INET_NONE; /* a proxy's */
  SbRules rules = {0};
  sb_call_rules(&rules, sb_confined ? SB_EVERY : wanted);
  if (sb_confined)
    sb_confine_rules(&rules);
  else
    sb_inet_rules(&rules, network);
  SbFilter filter = sb_rules_compile(&rules);
  sb_write_all(GUEST, &filter, sizeof filter);
  return 0;
}

/* In the sandbox's user namespace, this process can read whatever modes a command has set, and
   under root it loses its power over other users' files. */
static int attach(lua_State *L) { /* -> true, whether calls will come | nil */
  int fds[3];
  if (sb_receive_fds(GUEST, &(char){0}, 1, fds, 3) != 1) return 0;
  root = fds[0];
  guest = fds[1];
  int listener = pending.listener = fds[2];
  if (!sb_confined && !sb_inet_enter(root, guest))
    return luaL_error(L, "setns: %s", strerror(errno));
  if (listener >= 0) sb_reply_prepare(listener);
  lua_pushboolean(L, true);
  lua_pushboolean(L, listener >= 0);
  return 2;
}

static void push_location(lua_State *L, const SbLocation *location) {
  lua_createtable(L, 0, 4);
  lua_pushstring(L, location->path);
  lua_setfield(L, -2, "path");
  lua_pushinteger(L, (lua_Integer)location->mount);
  lua_setfield(L, -2, "mount");
  lua_pushboolean(L, location->covered);
  lua_setfield(L, -2, "covered");
  lua_pushstring(L, location->type ? sb_type_name(location->type) : NULL);
  lua_setfield(L, -2, "type");
}

/* Whether the last name of a path that is only read is a key of the table at `index`. */
static bool is_served(lua_State *L, int index) {
  const char *slash = strrchr(call.names[0].path, '/');
  bool found = lua_getfield(L, index, slash ? slash + 1 : call.names[0].path) != LUA_TNIL;
  lua_pop(L, 1);
  return found;
}

/* Pushes the call if the mounts would refuse it, or if it reads a name that is served. */
static bool push_call(lua_State *L, int served) {
  static const char *const operations[] = {"read",   "open", "access",  "mkdir", "unlink", "rmdir",
                                           "rename", "link", "symlink", "chmod", "touch"};
  static SbLocation at[2];
  if (call.operation >= SB_MKNOD) return false;
  if (call.operation == SB_ACCESS && !(call.flags & W_OK)) return false;
  if (call.operation == SB_READ &&
      !(wanted == SB_READS && sb_is_plain_read(&call) && is_served(L, served)))
    return false;
  for (size_t i = 0; i < call.name_count; i++) {
    if (!sb_locate(root, call.caller, &call.names[i], call.operation != SB_RMDIR, &at[i]))
      return false;
    if ((!at[i].read_only && !at[i].covered) || S_ISCHR(at[i].type)) return false;
  }
  if (!sb_is_waiting(&pending)) return false;
  bool is_nameless = call.operation == SB_OPEN && (call.flags & O_TMPFILE) == O_TMPFILE;
  lua_createtable(L, 2, 2);
  lua_pushstring(L, is_nameless ? "tmpfile" : operations[call.operation]);
  lua_setfield(L, -2, "operation");
  lua_pushstring(L, call.operation == SB_SYMLINK ? call.text : NULL);
  lua_setfield(L, -2, "text");
  for (size_t i = 0; i < call.name_count; i++) {
    push_location(L, &at[i]);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
  return true;
}

static int pass(lua_State *L) {
  (void)L;
  if (sb_confined)
    sb_reply(&pending, sb_emulate(&pending, &call));
  else if (call.operation == SB_CHMOD && call.mode & S_ISGID)
    sb_reply(&pending, sb_change_mode_inside(root, &call) == 0 ? 0 : -errno);
  else
    sb_reply(&pending, SB_CONTINUE);
  return 0;
}

/* Answers the call that has come, or else pushes it for the script. */
static bool take_call(lua_State *L, int served) {
  long outcome;
  int number = pending.call.data.nr;
  if (sb_confined && (number == SYS_socket || number == SYS_connect) && !sb_can_keep(1))
    return sb_reply(&pending, -ENFILE), false;
  if (sb_confined && sb_tell_socket_name(&pending)) return false;
  if (sb_inet_take(pending.listener, &pending.call)) return false;
  if (sb_confined &&
      (sb_take_process_call(&pending, &outcome) || sb_take_socket_call(&pending, &outcome) ||
       sb_take_segment_call(&pending, &outcome)))
    return sb_reply(&pending, outcome), false;
  bool is_copied = sb_call_copy(&call, (pid_t)pending.call.pid, &pending.call.data);
  if (!is_copied && (sb_confined || call.operation == SB_CHMOD))
    return sb_reply(&pending, -errno), false;
  if (wanted != SB_RENAMES && call.operation < SB_STAT) {
    sb_witness(L, root, &call, number, is_copied);
    if (is_copied && push_call(L, served)) return true;
  }
  outcome = is_copied ? sb_move_directory(root, &call) : EXDEV;
  if (outcome == EXDEV)
    pass(L);
  else
    sb_reply(&pending, -outcome);
  return false;
}

/* Calls wait unanswered until their callers are dead, so none can fork. With the listener closed
   they would fail, and the guest might live to report that. In a namespace, the keeper has killed
   the guest, which is the last process to end. */
static int end_sandbox(lua_State *L) {
  if (sb_confined)
    sb_kill_descendants();
  else
    poll(&(struct pollfd){guest, POLLIN, 0}, 1, PARTING_MS);
  sb_close(&pending.listener);
  lua_pushinteger(L, KEEPER);
  return 1;
}

/* (descriptors, seconds, served names) -> a readable descriptor | a call | nil in the end */
static int await(lua_State *L) {
  struct pollfd watched[MAX_WATCHED + 2];
  size_t count = sb_min(lua_rawlen(L, 1), MAX_WATCHED);
  for (size_t i = 0; i < count; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, 1, (lua_Integer)i + 1);
    watched[i] = (struct pollfd){(int)lua_tointeger(L, -1), POLLIN, 0};
  }
  watched[count] = (struct pollfd){pending.listener, POLLIN, 0};
  watched[count + 1] = (struct pollfd){sb_confined ? guest : -1, POLLIN, 0};
  double deadline = sb_now() + luaL_checknumber(L, 2);
  luaL_checktype(L, 3, LUA_TTABLE);
  do {
    if (poll(watched, count + 2, sb_poll_timeout(deadline)) <= 0) continue;
    if (watched[count + 1].revents) return end_sandbox(L);
    for (size_t i = 0; i < count; i++) {
      if (!watched[i].revents) continue;
      if (watched[i].fd != KEEPER) return lua_pushinteger(L, watched[i].fd), 1;
      if (!sb_confined || !sb_confine_obey()) return end_sandbox(L);
    }
    if (watched[count].revents & POLLIN) {
      if (sb_notice_take(&pending) && take_call(L, 3)) return 1;
    } else if (watched[count].revents) { /* the sandbox has no process left */
      watched[count].fd = -1;
    }
  } while (sb_now() < deadline);
  return 0;
}

static int answer(lua_State *L) { /* (outcome) */
  static const char *const outcomes[] = {"done",        "refused", "missing", "exists",
                                         "unsupported", "apart",   NULL};
  static const int errors[] = {0, EACCES, ENOENT, EEXIST, EOPNOTSUPP, EXDEV};
  sb_reply(&pending, -errors[luaL_checkoption(L, 1, NULL, outcomes)]);
  return 0;
}

static int perform(lua_State *L) { /* (path, second path) -> whether it succeeded */
  const char *second = lua_isnoneornil(L, 2) ? NULL : sb_check_text(L, 2);
  int result = sb_call_perform(&call, sb_check_text(L, 1), second);
  if (call.operation == SB_OPEN)
    respond_with(result);
  else
    sb_reply(&pending, result < 0 ? -errno : 0);
  lua_pushboolean(L, result >= 0);
  return 1;
}

static int serve(lua_State *L) { /* (bytes, when they were modified): answers an open */
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  lua_Integer time = luaL_optinteger(L, 2, 0);
  int file = memfd_create("served", MFD_CLOEXEC);
  if (!sb_fill(file, bytes, size, time) || lseek(file, 0, SEEK_SET) != 0) sb_close(&file);
  respond_with(file);
  return 0;
}

static int mount_at(lua_State *L) { /* (path inside) -> the mount whose top is there | nil */
  const char *path = sb_check_text(L, 1);
  if (sb_confined) {
    SbFound top = {.file = -1};
    snprintf(top.path, sizeof top.path, "%s", path);
    bool is_top = sb_view_look(&top) == 0 && top.is_top;
    sb_found_close(&top);
    return is_top ? lua_pushinteger(L, (lua_Integer)top.mount), 1 : 0;
  }
  int fd = sb_open_resolved(root, path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
  struct statx status;
  bool found = fd >= 0 && statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) == 0;
  sb_close(&fd);
  if (!found || !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT)) return 0;
  lua_pushinteger(L, (lua_Integer)status.stx_mnt_id);
  return 1;
}

static int move_within(lua_State *L) { /* (mount) */
  sb_add_overlay((uint64_t)luaL_optinteger(L, 1, 0));
  return 0;
}

static int is_busy(lua_State *L) { /* -> whether any process of a command's is alive */
  if (sb_confined) return lua_pushboolean(L, sb_has_commands()), 1;
  int fd = openat(root, "proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *processes = fd < 0 ? NULL : fdopendir(fd);
  bool busy = !processes;
  for (struct dirent *entry; !busy && (entry = readdir(processes));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    busy = pid > 1 && sb_is_commands(root, pid, 1);
  }
  if (processes)
    closedir(processes);
  else
    sb_close(&fd);
  lua_pushboolean(L, busy);
  return 1;
}

void sb_listener_register(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"offer", offer},     {"attach", attach},           {"await", await}, {"pass", pass},
      {"answer", answer},   {"perform", perform},         {"serve", serve}, {"mount_at", mount_at},
      {"is_busy", is_busy}, {"move_within", move_within}, {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}
