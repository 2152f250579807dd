/* Finding what has changed in a tree: the watcher, stamps, globs and ignore files. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/binding/binding.h"
#include "common/ignore.h"
#include "common/stamp.h"
#include "common/system.h"
#include "common/watcher.h"
#include "programs/stage/staged.h"

#define WATCH_TYPE "sandbox.stage.watch"
#define GLOB_TYPE "sandbox.stage.glob"
#define IGNORE_TYPE "sandbox.stage.ignore"

enum { MAX_WATCHES = 65536, MAX_ENTRIES = 1000000 };

typedef struct {
  SbWatcher *watcher;
  uint64_t mark;
  lua_State *polling;
} Watch;

static int watch_close(lua_State *L) {
  Watch *watch = luaL_checkudata(L, 1, WATCH_TYPE);
  if (watch->watcher) sb_watcher_free(watch->watcher);
  watch->watcher = NULL;
  return 0;
}

static bool ask_script(void *context, const char *path) {
  const Watch *watch = context;
  lua_State *L = watch->polling;
  lua_pushvalue(L, lua_upvalueindex(2));
  lua_pushstring(L, path + 1);
  lua_pushinteger(L, (lua_Integer)sb_watcher_count(watch->watcher));
  bool enters = lua_pcall(L, 2, 1, 0) == LUA_OK && lua_toboolean(L, -1);
  lua_pop(L, 1);
  return enters;
}

/* () -> kinds by path, whether that is all there is, sb_watcher_queue if there is one */
static int watch_poll(lua_State *L) {
  static const char *const KINDS[] = {"gone", "file", "directory", "unreadable", "link", "other"};
  Watch *watch = lua_touserdata(L, lua_upvalueindex(1));
  watch->polling = L;
  errno = sb_watcher_is_current(watch->watcher) ? 0 : sb_watcher_refresh(watch->watcher);
  sb_entry_finish(L, &(SbEntry){.parent = -1, .path = "the workspace"}, errno == 0, "watch");
  uint64_t since = sb_watcher_remembers(watch->watcher, watch->mark) ? watch->mark : 0;
  lua_newtable(L);
  for (const SbWatched *entry = NULL; (entry = sb_watcher_next(watch->watcher, entry, since));) {
    const char *path = sb_watcher_path(watch->watcher, entry);
    lua_pushstring(L, *path ? path + 1 : path);
    lua_pushstring(L, KINDS[sb_watched_kind(entry)]);
    lua_rawset(L, -3);
  }
  watch->mark = sb_watcher_mark(watch->watcher);
  lua_pushboolean(L, since == 0);
  int queue = sb_watcher_queue(watch->watcher);
  if (queue >= 0) lua_pushinteger(L, queue);
  return queue < 0 ? 2 : 3;
}

static int watch_new(lua_State *L) { /* (root, may_enter?) -> poll */
  char directory[32];
  snprintf(directory, sizeof directory, "/proc/self/fd/%d", (int)luaL_checkinteger(L, 1));
  lua_settop(L, 2);
  Watch *watch = sb_new_object(L, WATCH_TYPE, sizeof *watch);
  SbWatcherOptions options = {.max_watches = MAX_WATCHES,
                              .max_entries = MAX_ENTRIES,
                              .may_enter = lua_isnil(L, 2) ? NULL : ask_script,
                              .context = watch};
  if (!(watch->watcher = sb_watcher_new(directory, &options)))
    return luaL_error(L, "not enough memory");
  lua_pushvalue(L, 2);
  lua_pushcclosure(L, watch_poll, 2);
  return 1;
}

static void set_integer(lua_State *L, const char *key, uint64_t value) {
  lua_pushinteger(L, (lua_Integer)value);
  lua_setfield(L, -2, key);
}

static int entry_look(lua_State *L) { /* (root, path) -> status | nil */
  SbEntry entry = sb_entry(L, 1);
  SbStamp stamp;
  struct statx status = {0};
  bool found = entry.parent >= 0 && !(errno = sb_stamp(entry.parent, entry.name, false, &stamp)) &&
               statx(entry.parent, entry.name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
                     STATX_BASIC_STATS | STATX_BTIME, &status) == 0;
  bool absent = !found && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
  sb_entry_finish(L, &entry, found || absent, "look at");
  if (!found) return lua_pushnil(L), 1;
  lua_createtable(L, 0, 8);
  mode_t mode = status.stx_mode;
  lua_pushstring(L, S_ISREG(mode)   ? "file"
                    : S_ISDIR(mode) ? "directory"
                    : S_ISLNK(mode) ? "link"
                                    : "other");
  lua_setfield(L, -2, "type");
  set_integer(L, "mode", mode & ALLPERMS);
  set_integer(L, "uid", status.stx_uid);
  set_integer(L, "gid", status.stx_gid);
  set_integer(L, "size", status.stx_size);
  set_integer(L, "stamp", stamp.is_recent ? 0 : stamp.value);
  struct statx_timestamp time = S_ISDIR(mode) ? status.stx_btime : status.stx_mtime;
  set_integer(L, "identity", sb_mix(sb_mix(status.stx_ino, (uint64_t)time.tv_sec), time.tv_nsec));
  return 1;
}

static int glob_close(lua_State *L) {
  sb_glob_free(luaL_checkudata(L, 1, GLOB_TYPE));
  return 0;
}

static int glob_matches(lua_State *L) { /* (an absolute path, with a slash after a directory) */
  size_t size;
  const char *path = luaL_checklstring(L, 1, &size);
  const SbGlob *glob = lua_touserdata(L, lua_upvalueindex(1));
  lua_pushboolean(L, sb_glob_test(glob, path, size) & SB_GLOB_MATCH);
  return 1;
}

static int glob_new(lua_State *L) { /* (pattern) -> matches | nil, if it is malformed */
  size_t size;
  const char *pattern = luaL_checklstring(L, 1, &size);
  if (sb_glob_compile(sb_new_object(L, GLOB_TYPE, sizeof(SbGlob)), pattern, size)) return 0;
  lua_pushcclosure(L, glob_matches, 1);
  return 1;
}

static int ignore_close(lua_State *L) {
  sb_ignore_free(luaL_checkudata(L, 1, IGNORE_TYPE));
  return 0;
}

static int
ignore_test(lua_State *L) { /* (path) -> whether it is ignored | nothing, if no rule says */
  size_t size;
  const char *path = luaL_checklstring(L, 1, &size);
  SbIgnoreVerdict verdict = sb_ignore_test(lua_touserdata(L, lua_upvalueindex(1)), path, size);
  lua_pushboolean(L, verdict == SB_IGNORE_LEAVE);
  return verdict != SB_IGNORE_SILENT;
}

static int ignore_new(lua_State *L) { /* (texts of ignore files...) -> test */
  int count = lua_gettop(L);
  SbIgnore *ignore = sb_new_object(L, IGNORE_TYPE, sizeof *ignore);
  for (int i = 1; i <= count; i++) {
    size_t size;
    const char *text = luaL_checklstring(L, i, &size);
    sb_ignore_add(ignore, text, size);
  }
  lua_pushcclosure(L, ignore_test, 1);
  return 1;
}

void sb_watch_register(lua_State *L) {
  static const luaL_Reg none[] = {{NULL, NULL}};
  static const luaL_Reg functions[] = {{"watch", watch_new},
                                       {"look", entry_look},
                                       {"glob", glob_new},
                                       {"ignore_rules", ignore_new},
                                       {NULL, NULL}};
  sb_define_type(L, WATCH_TYPE, none, watch_close);
  sb_define_type(L, GLOB_TYPE, none, glob_close);
  sb_define_type(L, IGNORE_TYPE, none, ignore_close);
  luaL_setfuncs(L, functions, 0);
}
