/* Lets Lua read the host's clock, user and file metadata, with calls that are quick enough to make
   on the host's own thread. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/system.h"
#include "modules/core/core.h"

static int host_now(lua_State *L) {
  lua_pushnumber(L, sb_now());
  return 1;
}

static int host_time(lua_State *L) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  lua_pushnumber(L, (lua_Number)time.tv_sec + (lua_Number)time.tv_nsec / 1e9);
  return 1;
}

static int host_uid(lua_State *L) {
  lua_pushinteger(L, geteuid());
  return 1;
}

static int host_pid(lua_State *L) {
  lua_pushinteger(L, getpid());
  return 1;
}

static int host_random_id(lua_State *L) {
  unsigned char bytes[8];
  char digits[2 * sizeof bytes];
  if (getentropy(bytes, sizeof bytes) != 0) return luaL_error(L, "the kernel gave no random bytes");
  for (size_t i = 0; i < sizeof digits; i++)
    digits[i] = "0123456789abcdef"[bytes[i / 2] >> (i % 2 * 4) & 15];
  lua_pushlstring(L, digits, sizeof digits);
  return 1;
}

static int host_stat(lua_State *L) { /* (path) -> table | nil, err */
  const char *path = sb_check_text(L, 1);
  struct stat status;
  if (stat(path, &status) != 0) return sb_fail_errno(L, errno, "find", path);
  lua_createtable(L, 0, 5);
  lua_pushboolean(L, S_ISDIR(status.st_mode));
  lua_setfield(L, -2, "is_dir");
  lua_pushinteger(L, (lua_Integer)status.st_ino);
  lua_setfield(L, -2, "inode");
  lua_pushinteger(L, status.st_uid);
  lua_setfield(L, -2, "uid");
  lua_pushinteger(L, status.st_mode & ALLPERMS);
  lua_setfield(L, -2, "mode");
  lua_pushinteger(L, status.st_size);
  lua_setfield(L, -2, "size");
  lua_pushnumber(L, (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9);
  lua_setfield(L, -2, "modified_at");
  return 1;
}

static int host_mkdir(lua_State *L) { /* private to the user; one that exists is fine */
  const char *path = sb_check_text(L, 1);
  if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST) return sb_fail_errno(L, errno, "create", path);
  lua_pushboolean(L, true);
  return 1;
}

static int push_names(lua_State *L) {
  DIR *directory = lua_touserdata(L, 1);
  bool only_links = lua_toboolean(L, 2);
  lua_newtable(L);
  lua_Integer count = 0;
  for (struct dirent *entry; (entry = readdir(directory));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    if (only_links && entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) continue;
    lua_pushstring(L, entry->d_name);
    lua_rawseti(L, -2, ++count);
  }
  return 1;
}

static int host_list(lua_State *L) {
  const char *path = sb_check_text(L, 1);
  bool only_links = lua_toboolean(L, 2);
  DIR *directory = opendir(path);
  if (!directory) return sb_fail_errno(L, errno, "list", path);
  lua_pushcfunction(L, push_names);
  lua_pushlightuserdata(L, directory);
  lua_pushboolean(L, only_links);
  int status = lua_pcall(L, 2, 1, 0); /* so that a raise cannot skip closedir */
  closedir(directory);
  return status == LUA_OK ? 1 : lua_error(L);
}

void sb_host_register(lua_State *L) {
  static const luaL_Reg functions[] = {{"now", host_now},   {"time", host_time},
                                       {"uid", host_uid},   {"random_id", host_random_id},
                                       {"stat", host_stat}, {"mkdir", host_mkdir},
                                       {"list", host_list}, {"pid", host_pid},
                                       {NULL, NULL}};
  luaL_setfuncs(L, functions, 0);

  /* The helper programs and the other C modules are installed beside this one. */
  Dl_info self;
  char real[PATH_MAX];
  if (dladdr(functions, &self) && realpath(self.dli_fname, real)) {
    lua_pushlstring(L, real, (size_t)(strrchr(real, '/') - real));
    lua_setfield(L, -2, "directory");
  }
}
