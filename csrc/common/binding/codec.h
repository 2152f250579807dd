/* Plain values as text, for the messages and files of helpers. Unlike JSON it keeps any bytes and
   64-bit integers. A table is {[KEY]=VALUE,...}, and anything else is as Lua's %q writes it.
   So that a value can be one line of a file, `\n` is read as a newline, and one may follow it. */
#ifndef SB_CODEC_H
#define SB_CODEC_H

#include <lua.h>

/* Pushes a table of `encode` and `decode` (lua/sandbox/services/codec.lua). */
void sb_push_codec(lua_State *L);

#endif
