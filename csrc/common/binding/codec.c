#include "common/binding/codec.h"

#include <lauxlib.h>
#include <locale.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DEPTH = 180, MAX_NUMBER = 64, SPARE_SLOTS = 4, OWNER = 2 };

static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

/* Encoding ************************************************************************************* */

/* A luaL_Buffer would need the top of the stack, which the walk has. */
typedef struct {
  lua_State *L;
  char *bytes; /* on the C stack, and later in a userdata at OWNER */
  size_t size, room;
} Text;

static void add(Text *text, const char *bytes, size_t size) {
  if (size > text->room - text->size) {
    text->room = 2 * (text->size + size);
    text->bytes = memcpy(lua_newuserdatauv(text->L, text->room, 0), text->bytes, text->size);
    lua_replace(text->L, OWNER);
  }
  memcpy(text->bytes + text->size, bytes, size);
  text->size += size;
}

static void add_word(Text *text, const char *word) { add(text, word, strlen(word)); }

static void add_string(Text *text, const char *bytes, size_t size) {
  add_word(text, "\"");
  size_t start = 0;
  for (size_t at = 0; at < size; at++) {
    unsigned char byte = (unsigned char)bytes[at];
    bool is_literal = byte == '"' || byte == '\\' || byte == '\n';
    if (!is_literal && byte >= ' ' && byte != 127) continue;
    add(text, bytes + start, at - start);
    char escape[8] = {'\\', (char)byte};
    if (!is_literal) snprintf(escape + 1, 7, "%0*d", is_digit(bytes[at + 1]) ? 3 : 1, byte);
    add_word(text, escape);
    start = at + 1;
  }
  add(text, bytes + start, size - start);
  add_word(text, "\"");
}

static void add_integer(Text *text, lua_Integer value) {
  char digits[MAX_NUMBER], *end = digits + sizeof digits, *at = end;
  lua_Unsigned rest = value < 0 ? 0 - (lua_Unsigned)value : (lua_Unsigned)value;
  do
    *--at = (char)('0' + rest % 10);
  while (rest /= 10);
  if (value < 0) *--at = '-';
  if (value == LUA_MININTEGER) /* whose digits would be read as a float */
    add_word(text, "0x8000000000000000");
  else
    add(text, at, (size_t)(end - at));
}

static void add_float(Text *text, double value) {
  char digits[MAX_NUMBER];
  snprintf(digits, sizeof digits, "%a", value);
  char *point = strchr(digits, lua_getlocaledecpoint());
  if (point) *point = '.';
  add_word(text, isnan(value) ? "(0/0)" : isfinite(value) ? digits : &"-1e9999"[value > 0]);
}

static void add_value(Text *text, int index, int depth) {
  lua_State *L = text->L;
  int type = lua_type(L, index);
  if (type == LUA_TSTRING) {
    add_string(text, lua_tostring(L, index), lua_rawlen(L, index));
  } else if (lua_isinteger(L, index)) {
    add_integer(text, lua_tointeger(L, index));
  } else if (type == LUA_TNUMBER) {
    add_float(text, lua_tonumber(L, index));
  } else if (type == LUA_TBOOLEAN) {
    add_word(text, lua_toboolean(L, index) ? "true" : "false");
  } else if (type != LUA_TTABLE || depth >= MAX_DEPTH) {
    luaL_error(L, "cannot encode a %s here", luaL_typename(L, index));
  } else {
    if (!lua_checkstack(L, SPARE_SLOTS)) luaL_error(L, "not enough memory");
    add_word(text, "{");
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
      add_word(text, "[");
      add_value(text, lua_gettop(L) - 1, MAX_DEPTH);
      add_word(text, "]=");
      add_value(text, lua_gettop(L), depth + 1);
      add_word(text, ",");
    }
    add_word(text, "}");
  }
}

static int encode(lua_State *L) { /* (table) -> text */
  luaL_checktype(L, 1, LUA_TTABLE);
  lua_settop(L, OWNER);
  char first[1024];
  Text text = {.L = L, .bytes = first, .room = sizeof first};
  add_value(&text, 1, 0);
  lua_pushlstring(L, text.bytes, text.size);
  return 1;
}

/* Decoding. The text is a Lua string, so a NUL ends it, and no NUL is valid in it. ************* */

static bool skip(const char **at, const char *word) {
  size_t size = strlen(word);
  return strncmp(*at, word, size) == 0 && (*at += size);
}

static bool take_string(lua_State *L, const char **at) {
  luaL_Buffer buffer;
  luaL_buffinit(L, &buffer);
  for (;;) {
    size_t plain = strcspn(*at, "\"\\");
    luaL_addlstring(&buffer, *at, plain);
    *at += plain;
    if (!skip(at, "\\")) break;
    int byte = 0, digits = 0;
    for (; digits < 3 && is_digit(**at); digits++)
      byte = byte * 10 + *(*at)++ - '0';
    if (digits == 0 && (!**at || !strchr("\"\\\nn", **at))) return false;
    if (digits == 0) byte = skip(at, "n") ? '\n' : *(*at)++;
    if (byte > 255) return false;
    luaL_addchar(&buffer, (char)byte);
  }
  luaL_pushresult(&buffer);
  return skip(at, "\"");
}

static bool take_number(lua_State *L, const char **at) {
  char digits[MAX_NUMBER] = "";
  size_t size = strcspn(*at, ",]");
  if (size >= sizeof digits) return false;
  memcpy(digits, *at, size);
  *at += size;
  return lua_stringtonumber(L, digits) != 0;
}

static bool take_value(lua_State *L, const char **at, int depth) {
  if (skip(at, "\"")) return take_string(L, at);
  if (skip(at, "true")) return lua_pushboolean(L, true), true;
  if (skip(at, "false")) return lua_pushboolean(L, false), true;
  if (!skip(at, "{")) return take_number(L, at);
  if (depth >= MAX_DEPTH) return false;
  if (!lua_checkstack(L, SPARE_SLOTS + 2)) luaL_error(L, "not enough memory");
  lua_createtable(L, 0, **at == '}' || strncmp(*at, "[1]", 3) == 0 ? 0 : 4);
  while (skip(at, "[")) {
    if (!take_value(L, at, MAX_DEPTH) || !skip(at, "]=")) return false;
    if (skip(at, "(0/0)"))
      lua_pushnumber(L, NAN);
    else if (!take_value(L, at, depth + 1))
      return false;
    if (!skip(at, ",")) return false;
    lua_rawset(L, -3);
  }
  return skip(at, "}");
}

static int decode(lua_State *L) { /* (text) -> table | nil, if the text is damaged */
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size), *at = text;
  bool is_table = *text == '{' && take_value(L, &at, 0);
  if (!is_table || at + strspn(at, "\n") != text + size) lua_pushnil(L);
  return 1;
}

void sb_push_codec(lua_State *L) {
  static const luaL_Reg functions[] = {{"encode", encode}, {"decode", decode}, {NULL, NULL}};
  luaL_newlib(L, functions);
}
