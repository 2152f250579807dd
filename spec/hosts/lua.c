/* `lua SCRIPT ARGS...`: the interpreter of the specs. Being built here, it can carry the
   sanitizers' runtime without an LD_PRELOAD that every child process would inherit. */
#include <lauxlib.h>
#include <lualib.h>
#include <stdio.h>

static int describe(lua_State *L) {
  luaL_traceback(L, L, luaL_tolstring(L, 1, NULL), 1);
  return 1;
}

int main(int argc, char **argv) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  lua_newtable(L);
  for (int i = 0; i < argc; i++) {
    lua_pushstring(L, argv[i]);
    lua_rawseti(L, -2, i - 1);
  }
  lua_setglobal(L, "arg");
  lua_pushcfunction(L, describe);
  int failed = luaL_loadfile(L, argv[1]) || lua_pcall(L, 0, 0, 1);
  if (failed) fprintf(stderr, "%s\n", lua_tostring(L, -1));
  lua_close(L);
  return failed;
}
