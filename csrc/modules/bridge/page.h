/* Copies values from one Lua to the other. Large tables take several pages, so that a task can give
   the frame back between them. A table gets a number where it is first met, and its entries follow
   later: the writer keeps the numbers in a table called the draft, and the reader in `copies`. */
#ifndef SANDBOX_BRIDGE_PAGE_H
#define SANDBOX_BRIDGE_PAGE_H

#include <lauxlib.h>
#include <stdbool.h>

/* The upvalues of every function that writes or reads a page. All but the first two are described
   in lua/sandbox/bridge/handles.lua. */
enum { SB_SIDE = 1, SB_ANSWER, SB_EXPORT, SB_IMPORT, SB_SWEEP, SB_EXPORTED, SB_ID_OF, SB_CANARY };

enum { SB_PAGE_ITEMS = 256 };

/* An item pushes a value on the reader's stack, and `then` says what becomes of it. */
typedef struct {
  enum {
    SB_NIL,
    SB_BOOLEAN,
    SB_INTEGER,
    SB_FLOAT,
    SB_STRING,
    SB_NULL,
    SB_TABLE,
    SB_YOURS,
    SB_MINE
  } kind;
  enum { SB_KEEP, SB_SET_ENTRY, SB_SET_METATABLE } then;
  union {
    long long integer; /* also a boolean, a string's size, a table's number and a handle's id */
    double number;
  };
  const char *bytes; /* also a handle's kind */
} SbItem;

typedef struct {
  SbItem *items;
  int count;
  bool is_last;
  const char *fault; /* in place of a reply */
  SbItem room[SB_PAGE_ITEMS];
} SbPage;

/* Writes the values from `first` to the top, and as many entries of their tables as fit. The index
   `draft` holds nil for a first page. The page borrows from what this leaves on the stack. */
void sb_page_write(lua_State *L, SbPage *page, int draft, int first);

/* Replaces the page's first value with a handle for the value at `index`. */
void sb_page_link(lua_State *L, SbPage *page, int index);

/* Pushes the values of the items from `from` to before `to`. The index `copies` may hold nil. */
void sb_page_read(lua_State *L, const SbItem *from, const SbItem *to, int copies);

#endif
