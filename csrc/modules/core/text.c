/* Turns a sandbox's bytes into text that a model or JSON accepts. */
#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "common/base64.h"
#include "common/binding/codec.h"
#include "common/utf8.h"
#include "modules/core/core.h"

#define CONVERTER_TYPE "sandbox.converter"

enum { CONVERTED_PIECE = 16 << 10 };

/* Whether eight bytes are all ASCII, and none is NUL: only a NUL borrows in the subtraction. */
static bool is_plain_word(const char *text) {
  uint64_t word;
  memcpy(&word, text, sizeof word);
  return ((word | (word - 0x0101010101010101U)) & 0x8080808080808080U) == 0;
}

static size_t valid_prefix(const char *text, size_t size) {
  size_t at = 0;
  while (at < size && text[at] != '\0') {
    size_t length = (unsigned char)text[at] >= 0x80 ? sb_utf8_length(text + at, size - at)
                    : size - at >= sizeof(uint64_t) && is_plain_word(text + at) ? sizeof(uint64_t)
                                                                                : 1;
    if (length == 0) break;
    at += length;
  }
  return at;
}

static int text_repair(lua_State *L) { /* each invalid byte and NUL becomes U+FFFD */
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  size_t at = valid_prefix(text, size);
  lua_settop(L, 1);
  if (at == size) return 1;
  luaL_Buffer repaired;
  luaL_buffinit(L, &repaired);
  luaL_addlstring(&repaired, text, at);
  while (at++ < size) {
    size_t valid = valid_prefix(text + at, size - at);
    luaL_addstring(&repaired, "\xEF\xBF\xBD");
    luaL_addlstring(&repaired, text + at, valid);
    at += valid;
  }
  luaL_pushresult(&repaired);
  return 1;
}

static int text_whole_prefix(lua_State *L) {
  size_t size;
  const char *text = luaL_checklstring(L, 1, &size);
  lua_pushinteger(L, (lua_Integer)sb_utf8_whole_prefix(text, size));
  return 1;
}

static int text_base64(lua_State *L) {
  size_t size;
  const char *bytes = luaL_checklstring(L, 1, &size);
  luaL_Buffer text;
  sb_base64_encode(luaL_buffinitsize(L, &text, sb_base64_size(size)), bytes, size);
  luaL_pushresultsize(&text, sb_base64_size(size));
  return 1;
}

static int converter_close(lua_State *L) {
  iconv_t *converter = luaL_checkudata(L, 1, CONVERTER_TYPE);
  if (*converter) iconv_close(*converter);
  *converter = NULL;
  return 0;
}

static int text_convert(lua_State *L) { /* (bytes, from, to = "UTF-8") -> bytes | nil, err */
  size_t size;
  char *start = (char *)luaL_checklstring(L, 1, &size), *next = start;
  const char *from = sb_check_text(L, 2);
  const char *to = lua_isnoneornil(L, 3) ? "UTF-8" : sb_check_text(L, 3);
  iconv_t *converter = sb_new_object(L, CONVERTER_TYPE, sizeof *converter);
  lua_toclose(L, -1);
  iconv_t opened = iconv_open(to, from);
  if ((intptr_t)opened == -1)
    return sb_fail(L, "unsupported", "this system cannot convert %s to %s", from, to);
  *converter = opened;
  luaL_Buffer converted;
  luaL_buffinit(L, &converted);
  for (bool ended = false; !ended;) {
    size_t room = CONVERTED_PIECE;
    char *out = luaL_prepbuffsize(&converted, room);
    ended = size == 0; /* a last call with no input ends any shift sequence */
    if (iconv(opened, ended ? NULL : &next, &size, &out, &room) == (size_t)-1 && errno != E2BIG)
      return sb_fail(L, "not_text", "byte %I cannot be converted from %s to %s",
                     (lua_Integer)(next - start) + 1, from, to);
    luaL_addsize(&converted, CONVERTED_PIECE - room);
  }
  luaL_pushresult(&converted);
  return 1;
}

void sb_text_register(lua_State *L) {
  static const luaL_Reg functions[] = {
      {"repair", text_repair}, {"whole_prefix", text_whole_prefix}, {"convert", text_convert},
      {"base64", text_base64}, {"unbase64", sb_unbase64},           {NULL, NULL}};
  sb_define_type(L, CONVERTER_TYPE, (luaL_Reg[]){{NULL, NULL}}, converter_close);
  luaL_setfuncs(L, functions, 0);
  sb_push_codec(L);
  lua_setfield(L, -2, "codec");
}
