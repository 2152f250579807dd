#include "common/binding/script.h"

#include <limits.h>
#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/binding/codec.h"
#include "common/binding/precompiled.h"

/* Pushes the file's function, if it has bytecode that this Lua takes. */
static bool load_precompiled(lua_State *L, const char *path) {
  size_t size;
  const char *code = sb_precompiled_find(path, &size);
  if (!code) return false;
  if (luaL_loadbufferx(L, code, size, path, "b") == LUA_OK) return true;
  lua_pop(L, 1);
  return false;
}

static void load_or_raise(lua_State *L, const char *path) {
  if (!load_precompiled(L, path) && luaL_loadfilex(L, path, "t") != LUA_OK) lua_error(L);
}

static int load_file(lua_State *L) { /* loadfile; its upvalue is Lua's own */
  int count = lua_gettop(L);
  if (count <= 2 && lua_isstring(L, 1) && load_precompiled(L, lua_tostring(L, 1))) return 1;
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, count, LUA_MULTRET);
  return lua_gettop(L);
}

static int search(lua_State *L) { /* the searcher of package.path; its upvalue is `package` */
  lua_getfield(L, lua_upvalueindex(1), "searchpath");
  lua_pushvalue(L, 1);
  lua_getfield(L, lua_upvalueindex(1), "path");
  lua_call(L, 2, 2);
  if (lua_isnil(L, -2)) return 1;
  load_or_raise(L, lua_tostring(L, -2));
  lua_pushvalue(L, -3);
  return 2;
}

static int run(lua_State *L) {
  const SbScript *script = lua_touserdata(L, 1);
  lua_pushboolean(L, true);
  lua_setfield(L, LUA_REGISTRYINDEX, "LUA_NOENV");
  luaL_openlibs(L);
  lua_getglobal(L, "loadfile");
  lua_pushcclosure(L, load_file, 1);
  lua_setglobal(L, "loadfile");
  lua_getglobal(L, "package");
  lua_getfield(L, -1, "searchers");
  lua_pushvalue(L, -2);
  lua_pushcclosure(L, search, 1);
  lua_seti(L, -2, 2);

  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  sb_push_codec(L);
  lua_setfield(L, -2, "sandbox.services.codec");
  lua_newtable(L);
  script->prepare(L);
  if (script->module) lua_setfield(L, -2, script->module);

  load_or_raise(L, lua_pushfstring(L, "%s%s", script->root, script->file));
  int count = 0;
  for (; script->arguments[count]; count++)
    lua_pushstring(L, script->arguments[count]);
  lua_call(L, count, 0);
  return 0;
}

int sb_run_script(const SbScript *script) {
  char own[PATH_MAX];
  if (script->directory) sb_precompiled_open(script->directory);
  if (!script->directory && realpath("/proc/self/exe", own)) {
    *strrchr(own, '/') = '\0';
    sb_precompiled_open(own);
  }
  lua_State *L = luaL_newstate();
  if (!L) return 1;
  lua_pushcfunction(L, run);
  lua_pushlightuserdata(L, (void *)script);
  int status = lua_pcall(L, 1, 0, 0);
  if (status != LUA_OK && lua_isstring(L, -1))
    fprintf(stderr, "%s%s\n", script->complaint, lua_tostring(L, -1));
  if (script->closes) lua_close(L);
  return status != LUA_OK;
}
