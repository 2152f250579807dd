/* Two Luas in one process pass each other pages of values, and nothing else. Each runs its part
   under its own pcall, so no error and no yield ever crosses a frame of the other.
   lua/sandbox/bridge gives the values their meaning. */
#ifndef SANDBOX_BRIDGE_SIDE_H
#define SANDBOX_BRIDGE_SIDE_H

#include "modules/bridge/page.h"

#define SB_BRIDGE_EXPORT __attribute__((visibility("default")))

typedef struct SbSide SbSide;
struct SbSide {
  SbSide *other;        /* NULL once the host's state is closed */
  lua_State *thread;    /* where a page is read: the innermost one that waits for a reply */
  int answerer, reader; /* in the registry, since making a function could raise */
  const SbPage *page;   /* for those two */
  bool has_failed;      /* to read the latest reply */
  /* A side answers a request by having the other one accept the reply. Neither raises. */
  void (*answer)(SbSide *side, const SbPage *request);
  void (*accept)(SbSide *side, const SbPage *reply);
};

/* Runs DIRECTORY/lua/sandbox/bridge/NAME.lua with `connect` and the directory, and pushes its
   result. `side` is the userdata at the top. May raise. */
void sb_side_start(lua_State *L, SbSide *side, const char *directory, const char *name);

/* The hidden Lua. Opening returns NULL, or a text that lasts until it is closed. */
SB_BRIDGE_EXPORT const char *sandbox_hidden_open(SbSide *side, const char *directory);
SB_BRIDGE_EXPORT void sandbox_hidden_close(SbSide *side);

#endif
