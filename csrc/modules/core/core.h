/* The parts of the Lua module sandbox.core. Each `register` adds its functions to the table on top
   of the stack. lua/sandbox/types/ describes them as Lua sees them. */
#ifndef SB_CORE_H
#define SB_CORE_H

#include "common/binding/binding.h"

void sb_loop_register(lua_State *L);
void sb_descriptor_register(lua_State *L);
void sb_host_register(lua_State *L);
void sb_paths_register(lua_State *L);
void sb_screen_register(lua_State *L);
void sb_search_register(lua_State *L);
void sb_text_register(lua_State *L);
void sb_content_register(lua_State *L);
void sb_host_file_register(lua_State *L);
void sb_links_register(lua_State *L);
void sb_process_register(lua_State *L);
void sb_tcp_register(lua_State *L);
void sb_tty_register(lua_State *L);
void sb_watcher_register(lua_State *L);
void sb_window_register(lua_State *L);
void sb_wire_register(lua_State *L);

#endif
