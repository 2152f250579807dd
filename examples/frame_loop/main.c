/* A host that embeds Lua and keeps to 60 frames a second while an agent works.
   `frame_loop SCRIPT`: the script returns a function, which is called once a frame until it
   returns false. */
#include <errno.h>
#include <lauxlib.h>
#include <lualib.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>

enum { NANOSECONDS = 1000000000, FRAME = NANOSECONDS / 60 };

static long long read_clock(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (long long)now.tv_sec * NANOSECONDS + now.tv_nsec;
}

static void sleep_until(long long deadline) {
  struct timespec until = {deadline / NANOSECONDS, deadline % NANOSECONDS};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
  }
}

static int play(lua_State *L) { /* (script) */
  luaL_openlibs(L);
  if (luaL_loadfile(L, lua_touserdata(L, 1)) != LUA_OK) return lua_error(L);
  lua_pushstring(L, lua_touserdata(L, 1));
  lua_call(L, 1, 1);
  int update = lua_gettop(L);

  long long frames = 0, spent = 0, longest = 0, deadline = read_clock();
  for (bool playing = true; playing;) {
    long long before = read_clock();
    lua_pushvalue(L, update);
    lua_pushinteger(L, ++frames);
    lua_call(L, 1, 1);
    playing = lua_toboolean(L, -1);
    lua_pop(L, 1);
    long long took = read_clock() - before;
    spent += took;
    if (took > longest) longest = took;

    /* A game would draw here. */
    deadline += FRAME;
    sleep_until(deadline);
  }
  printf("%lld frames of 16.7 ms; Lua took %.2f ms a frame, and %.2f ms at most\n", frames,
         (double)spent / (double)frames / 1e6, (double)longest / 1e6);
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fputs("usage: frame_loop SCRIPT\n", stderr);
    return 2;
  }
  lua_State *L = luaL_newstate();
  if (!L) return 1;
  lua_pushcfunction(L, play);
  lua_pushlightuserdata(L, argv[1]);
  bool failed = lua_pcall(L, 1, 0, 0) != LUA_OK;
  if (failed) fprintf(stderr, "frame_loop: %s\n", luaL_tolstring(L, -1, NULL));
  lua_close(L); /* this also ends any sandbox that is still open */
  return failed;
}
