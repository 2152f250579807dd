#include "modules/core/core.h"

#include "common/binding/precompiled.h"

static int bytecode(lua_State *L) { /* (the core's directory, a file of Lua) -> bytes | nil */
  size_t size;
  sb_precompiled_open(sb_check_text(L, 1));
  const char *code = sb_precompiled_find(sb_check_text(L, 2), &size);
  return code && lua_pushlstring(L, code, size);
}

SB_EXPORT int luaopen_sandbox_core(lua_State *L) {
  luaL_checkversion(L);
  lua_newtable(L);
  sb_push_error_metatable(L);
  lua_setfield(L, -2, "error_metatable");
  lua_pushcfunction(L, bytecode);
  lua_setfield(L, -2, "bytecode");
  sb_loop_register(L);
  sb_descriptor_register(L);
  sb_host_register(L);
  sb_paths_register(L);
  sb_screen_register(L);
  sb_search_register(L);
  sb_text_register(L);
  sb_content_register(L);
  sb_host_file_register(L);
  sb_links_register(L);
  sb_process_register(L);
  sb_tcp_register(L);
  sb_tty_register(L);
  sb_watcher_register(L);
  sb_window_register(L);
  sb_wire_register(L);
  return 1;
}
