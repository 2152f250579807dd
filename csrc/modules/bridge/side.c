/* One end of the bridge. It is compiled twice: for the host's Lua, and for the hidden one.

   The first value of every page is a link, which is nil unless a message takes several pages. The
   side that answers then hands out a handle for its `copies` or its draft, and gets it back with
   the next page. */
#include "modules/bridge/side.h"

static SbSide *own_side(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(SB_SIDE)); }

static SbSide *other_side(lua_State *L) {
  SbSide *other = own_side(L)->other;
  if (!other) luaL_error(L, "sandbox: the Lua state is closing");
  return other;
}

/* Called from C, the sweep cannot be interrupted by a hook of the host's that yields. */
static void sweep_if_due(lua_State *L) {
  luaL_checkstack(L, 1, NULL);
  lua_rawgeti(L, lua_upvalueindex(SB_CANARY), 1);
  bool is_due = lua_isnil(L, -1);
  lua_pop(L, 1);
  if (!is_due) return;
  lua_pushvalue(L, lua_upvalueindex(SB_SWEEP));
  lua_call(L, 0, 0);
}

static int read_reply(lua_State *L) { /* (draft, copies) -> draft, copies, link, ... */
  const SbPage *reply = own_side(L)->page;
  if (reply->fault) return luaL_error(L, "%s", reply->fault);
  sb_page_read(L, reply->items, reply->items + reply->count, 2);
  return lua_gettop(L);
}

static int write_reply(lua_State *L) { /* calls answer(link, is_last, ...) -> draft, link, ... */
  const SbPage *request = own_side(L)->page;
  lua_pushvalue(L, lua_upvalueindex(SB_ANSWER));
  sb_page_read(L, request->items, request->items + 1, 0);
  lua_pushboolean(L, request->is_last);
  sb_page_read(L, request->items + 1, request->items + request->count, 2);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  sweep_if_due(L);
  SbPage reply;
  sb_page_write(L, &reply, 1, 2);
  if (!reply.is_last) sb_page_link(L, &reply, 1);
  SbSide *other = other_side(L);
  other->accept(other, &reply);
  return 0;
}

/* Nothing from here to `exchange` may raise: the frames of the other Lua lie below. */
static bool try_with(SbSide *side, const SbPage *page, int arguments) {
  const SbPage *outer = side->page; /* a finalizer can bring us here before that has been read */
  side->page = page;
  int status = lua_pcall(side->thread, arguments, LUA_MULTRET, 0);
  side->page = outer;
  return status == 0;
}

static void accept(SbSide *side, const SbPage *reply) { /* in the frame of `exchange` */
  lua_rawgeti(side->thread, LUA_REGISTRYINDEX, side->reader);
  lua_pushvalue(side->thread, 1);
  lua_pushvalue(side->thread, 2);
  side->has_failed = !try_with(side, reply, 2);
}

static void answer(SbSide *side, const SbPage *request) {
  lua_State *L = side->thread;
  lua_rawgeti(L, LUA_REGISTRYINDEX, side->answerer);
  if (try_with(side, request, 0)) return;
  bool is_text = lua_type(L, -1) == LUA_TSTRING;
  SbPage reply;
  reply.fault = is_text ? lua_tostring(L, -1) : "a value could not cross between the Luas";
  side->other->accept(side->other, &reply);
  lua_pop(L, 1);
}

static int exchange(lua_State *L) { /* (draft, copies, link, ...) -> draft, copies, link, ... */
  SbSide *side = own_side(L), *other = other_side(L);
  sweep_if_due(L);
  SbPage request;
  sb_page_write(L, &request, 1, 3);
  int borrowed = lua_gettop(L);
  lua_State *outer = side->thread;
  side->thread = L;
  other->answer(other, &request);
  side->thread = outer;
  return side->has_failed ? lua_error(L) : lua_gettop(L) - borrowed;
}

static void push_with_upvalues(lua_State *L, lua_CFunction function) {
  lua_pushvalue(L, lua_upvalueindex(SB_SIDE));
  for (int index = SB_ANSWER; index <= SB_CANARY; index++)
    lua_pushvalue(L, index - 1);
  lua_pushcclosure(L, function, SB_CANARY);
}

static int connect(lua_State *L) { /* (the upvalues from SB_ANSWER on) -> exchange */
  push_with_upvalues(L, write_reply);
  own_side(L)->answerer = luaL_ref(L, LUA_REGISTRYINDEX);
  push_with_upvalues(L, read_reply);
  own_side(L)->reader = luaL_ref(L, LUA_REGISTRYINDEX);
  push_with_upvalues(L, exchange);
  return 1;
}

void sb_side_start(lua_State *L, SbSide *side, const char *directory, const char *name) {
  int self = lua_gettop(L);
  side->answer = answer;
  side->accept = accept;
  if (luaL_loadfile(L, lua_pushfstring(L, "%s/lua/sandbox/bridge/%s.lua", directory, name)))
    lua_error(L);
  lua_pushvalue(L, self);
  lua_pushcclosure(L, connect, 1);
  lua_pushstring(L, directory);
  lua_call(L, 2, 1);
}
