/* The lookups of host paths that planning a sandbox's view makes by the hundred. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/kernel.h"
#include "common/system.h"
#include "modules/core/core.h"

static bool is_normalised(const char *path) {
  for (const char *at = path; *at == '/';) {
    size_t length = strcspn(++at, "/");
    if (length <= 2 && strspn(at, ".") == length) return false;
    if (!*(at += length)) return true;
  }
  return false;
}

/* In one call, where realpath makes one for each name. Gives 0, ENOENT, or else no answer. */
static int look_without_links(const char *path) {
  if (!is_normalised(path)) return EINVAL;
  SB_AUTO(sb_close) int file = sb_open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
  return file < 0 ? errno : 0;
}

static int is_direct(lua_State *L) {
  size_t size;
  const char *path = luaL_checklstring(L, 1, &size);
  int failure = strlen(path) == size ? look_without_links(path) : EINVAL;
  lua_pushboolean(L, !failure || failure == ENOENT);
  return 1;
}

static int real_path(lua_State *L) {
  const char *path = sb_check_text(L, 1);
  char real[PATH_MAX];
  int failure = look_without_links(path);
  if (failure == ENOENT) return sb_fail_errno(L, failure, "find", path);
  if (failure && !realpath(path, real)) return sb_fail_errno(L, errno, "find", path);
  lua_pushstring(L, failure ? real : path);
  return 1;
}

static int read_link(lua_State *L) {
  char target[PATH_MAX];
  ssize_t size = readlink(sb_check_text(L, 1), target, sizeof target);
  if (size < 0) return 0;
  lua_pushlstring(L, target, (size_t)size);
  return 1;
}

static int above(lua_State *L) { /* (list, field, path) -> list */
  size_t size, length;
  const char *path = luaL_checklstring(L, 3, &size);
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, 3);
  lua_newtable(L);
  for (lua_Integer i = 1, found = 0; lua_rawgeti(L, 1, i) == LUA_TTABLE; i++, lua_settop(L, 4)) {
    lua_pushvalue(L, 2);
    lua_rawget(L, -2);
    const char *root = lua_tolstring(L, -1, &length);
    if (!root || length > size || memcmp(root, path, length) != 0) continue;
    if (length < size && path[length] != '/' && strcmp(root, "/") != 0) continue;
    lua_pop(L, 1);
    lua_rawseti(L, 4, ++found);
  }
  lua_settop(L, 4);
  return 1;
}

void sb_paths_register(lua_State *L) {
  static const luaL_Reg functions[] = {{"realpath", real_path},
                                       {"readlink", read_link},
                                       {"is_direct", is_direct},
                                       {"above", above},
                                       {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);
}
