/* Like side.c, this is compiled for the host's Lua and for the hidden one. */
#include "modules/bridge/page.h"

#include <math.h>

#if LUA_VERSION_NUM < 502
#define lua_rawlen lua_objlen
#endif

enum { BYTES_PER_ITEM = 256, WORKING_SLOTS = 12 };
/* What the entry that fills a page may add: a table, a key, a value and a metatable. */
enum { MARGIN = 4 };

typedef struct {
  SbPage *page;
  size_t work, most_work; /* in items, of which a long string counts as many */
  int draft, met;         /* its index, and how many tables it has numbered */
} Writer;

static SbItem *add(Writer *writer, SbItem item) {
  SbItem *place = &writer->page->items[writer->page->count++];
  writer->work++;
  *place = item;
  return place;
}

static bool has_room(const Writer *writer) { return writer->work < writer->most_work; }

/* Gives nil if the value is to be copied after all. With a `kind`, it never is. */
static SbItem handle(lua_State *L, int index, const char *kind) {
  lua_pushvalue(L, index);
  lua_rawget(L, lua_upvalueindex(SB_ID_OF));
  SbItem item = {.kind = SB_YOURS, .integer = lua_tointeger(L, -1)};
  lua_pop(L, 1);
  if (item.integer) return item;
  lua_pushvalue(L, lua_upvalueindex(SB_EXPORT));
  lua_pushvalue(L, index);
  lua_pushstring(L, kind);
  lua_call(L, 2, 2); /* the kind is a constant of that function's, and so outlasts the page */
  item = (SbItem){.integer = lua_tointeger(L, -2), .bytes = lua_tostring(L, -1)};
  item.kind = item.integer ? SB_MINE : SB_NIL;
  lua_pop(L, 2);
  return item;
}

static SbItem number_item(lua_State *L, int index) {
  double number = lua_tonumber(L, index);
#if LUA_VERSION_NUM >= 503
  bool is_integer = lua_isinteger(L, index);
#else /* a Lua with no integers means one by a whole number */
  bool is_integer = fabs(number) <= 0x1p53 && number == (double)(long long)number;
#endif
  if (!is_integer) return (SbItem){.kind = SB_FLOAT, .number = number};
  SbItem item = {.kind = SB_INTEGER, .integer = lua_tointeger(L, index)};
  if (item.integer <= 1LL << 53 && item.integer >= -(1LL << 53)) return item;
  SbItem exact = handle(L, index, NULL);
  return exact.kind == SB_NIL ? item : exact;
}

static SbItem table_item(lua_State *L, Writer *writer, int index) {
  if (lua_getmetatable(L, index)) {
    lua_pop(L, 1);
    SbItem object = handle(L, index, NULL);
    if (object.kind != SB_NIL) return object;
  }
  if (writer->met == 0) {
    lua_createtable(L, 2, 2);
    lua_replace(L, writer->draft);
  }
  lua_pushvalue(L, index);
  lua_rawget(L, writer->draft);
  lua_Integer number = lua_tointeger(L, -1);
  lua_pop(L, 1);
  if (number == 0) {
    number = ++writer->met;
    lua_pushvalue(L, index);
    lua_rawseti(L, writer->draft, writer->met);
    lua_pushvalue(L, index);
    lua_pushinteger(L, number);
    lua_rawset(L, writer->draft);
  }
  return (SbItem){.kind = SB_TABLE, .integer = number};
}

static SbItem item_of(lua_State *L, Writer *writer, int index) {
  int type = lua_type(L, index);
  if (type == LUA_TSTRING) {
    size_t size;
    const char *bytes = lua_tolstring(L, index, &size);
    writer->work += size / BYTES_PER_ITEM;
    return (SbItem){.kind = SB_STRING, .integer = (long long)size, .bytes = bytes};
  }
  if (type == LUA_TNIL) return (SbItem){.kind = SB_NIL};
  if (type == LUA_TBOOLEAN) return (SbItem){.kind = SB_BOOLEAN, .integer = lua_toboolean(L, index)};
  if (type == LUA_TNUMBER) return number_item(L, index);
  if (type == LUA_TTABLE) return table_item(L, writer, index);
  if (type == LUA_TLIGHTUSERDATA && !lua_touserdata(L, index)) return (SbItem){.kind = SB_NULL};
  return handle(L, index, NULL);
}

/* The key and the value at the top stay there, since a finalizer could change their table. */
static void write_entry(lua_State *L, Writer *writer) {
  int value = lua_gettop(L);
  luaL_checkstack(L, WORKING_SLOTS, NULL);
  add(writer, item_of(L, writer, value - 1));
  add(writer, item_of(L, writer, value))->then = SB_SET_ENTRY;
}

/* A table may change between two pages, so the entries from the one at the top onwards are set
   aside as they are now, in the list `draft.rest`. */
static void set_aside(lua_State *L, const Writer *writer, int source) {
  lua_newtable(L);
  lua_insert(L, -3);
  int rest = lua_gettop(L) - 2, size = 0;
  do {
    lua_pushvalue(L, -2);
    lua_rawseti(L, rest, ++size);
    lua_rawseti(L, rest, ++size);
  } while (lua_next(L, source));
  lua_setfield(L, writer->draft, "rest");
}

static int field(lua_State *L, int table, const char *name) {
  lua_getfield(L, table, name);
  int value = (int)lua_tointeger(L, -1);
  lua_pop(L, 1);
  return value;
}

static void set_field(lua_State *L, int table, const char *name, int value) {
  lua_pushinteger(L, value);
  lua_setfield(L, table, name);
}

/* This and the next return whether they have written the last entry. */
static bool write_entries(lua_State *L, Writer *writer, int source) {
  lua_pushnil(L);
  while (lua_next(L, source)) {
    if (!has_room(writer)) {
      set_aside(L, writer, source);
      return false;
    }
    write_entry(L, writer);
    lua_pushvalue(L, -2);
  }
  return true;
}

static bool write_rest(lua_State *L, Writer *writer) {
  lua_getfield(L, writer->draft, "rest");
  int rest = lua_gettop(L), size = (int)lua_rawlen(L, rest), done = field(L, rest, "done");
  while (done < size && has_room(writer)) {
    lua_rawgeti(L, rest, ++done);
    lua_rawgeti(L, rest, ++done);
    write_entry(L, writer);
  }
  set_field(L, rest, "done", done);
  return done == size;
}

static bool write_table(lua_State *L, Writer *writer, int number, bool is_begun) {
  luaL_checkstack(L, WORKING_SLOTS, NULL);
  lua_rawgeti(L, writer->draft, number);
  int source = lua_gettop(L);
  add(writer, (SbItem){.kind = SB_TABLE, .integer = number});
  bool is_done = is_begun ? write_rest(L, writer) : write_entries(L, writer, source);
  /* Such a metatable only marks its table, as an error or a JSON list, and must survive the trip.
   */
  bool is_marked = is_done && lua_getmetatable(L, source);
  SbItem mark = is_marked ? handle(L, lua_gettop(L), "mark") : (SbItem){.kind = SB_NIL};
  add(writer, mark)->then = SB_SET_METATABLE;
  return is_done;
}

void sb_page_write(lua_State *L, SbPage *page, int draft, int first) {
  int last = lua_gettop(L), sent = 0;
  luaL_checkstack(L, WORKING_SLOTS, NULL);
  Writer writer = {.page = page, .most_work = SB_PAGE_ITEMS - MARGIN, .draft = draft};
  size_t values = (size_t)last + 1 - (size_t)first;
  page->items =
      values <= SB_PAGE_ITEMS ? page->room : lua_newuserdata(L, values * sizeof *page->items);
  page->count = 0;
  page->fault = NULL;
  bool is_later = !lua_isnil(L, draft), is_begun = false;
  if (is_later) {
    writer.met = (int)lua_rawlen(L, draft);
    sent = field(L, draft, "sent");
    is_begun = field(L, draft, "is_begun");
  }
  for (int index = first; index <= last; index++)
    add(&writer, item_of(L, &writer, index));
  while (sent < writer.met && has_room(&writer)) {
    is_begun = !write_table(L, &writer, sent + 1, is_begun);
    sent += !is_begun;
  }
  page->is_last = sent == writer.met;
  if (page->is_last && !is_later) return;
  set_field(L, draft, "sent", sent);
  set_field(L, draft, "is_begun", is_begun);
}

void sb_page_link(lua_State *L, SbPage *page, int index) {
  page->items[0] = handle(L, index, "object");
}

static void push_copy(lua_State *L, int copies, int number) {
  if (lua_isnil(L, copies)) {
    lua_createtable(L, 2, 0);
    lua_replace(L, copies);
  }
  lua_rawgeti(L, copies, number);
  if (!lua_isnil(L, -1)) return;
  lua_pop(L, 1);
  lua_newtable(L);
  lua_pushvalue(L, -1);
  lua_rawseti(L, copies, number);
}

static void push_item(lua_State *L, const SbItem *item, int copies) {
  switch (item->kind) {
  case SB_NIL:
    lua_pushnil(L);
    break;
  case SB_BOOLEAN:
    lua_pushboolean(L, (int)item->integer);
    break;
  case SB_INTEGER:
    lua_pushinteger(L, item->integer);
    break;
  case SB_FLOAT:
    lua_pushnumber(L, item->number);
    break;
  case SB_STRING:
    lua_pushlstring(L, item->bytes, (size_t)item->integer);
    break;
  case SB_NULL:
    lua_pushlightuserdata(L, NULL);
    break;
  case SB_TABLE:
    push_copy(L, copies, (int)item->integer);
    break;
  case SB_YOURS:
    lua_pushinteger(L, item->integer);
    lua_rawget(L, lua_upvalueindex(SB_EXPORTED));
    break;
  case SB_MINE:
    lua_pushvalue(L, lua_upvalueindex(SB_IMPORT));
    lua_pushinteger(L, item->integer);
    lua_pushstring(L, item->bytes);
    lua_call(L, 2, 1);
  }
}

void sb_page_read(lua_State *L, const SbItem *from, const SbItem *to, int copies) {
  for (const SbItem *item = from; item < to; item++) {
    luaL_checkstack(L, WORKING_SLOTS, NULL);
    push_item(L, item, copies);
    if (item->then == SB_SET_ENTRY) lua_rawset(L, -3);
    if (item->then == SB_SET_METATABLE) {
      /* A proxy is a table, whatever it stands for, and Lua does not check this. */
      if (!lua_istable(L, -1) && !lua_isnil(L, -1))
        luaL_error(L, "sandbox: a %s cannot be a metatable", luaL_typename(L, -1));
      lua_setmetatable(L, -2);
      lua_pop(L, 1);
    }
  }
}
