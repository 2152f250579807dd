rockspec_format = "3.0"
package = "agent-sandbox"
version = "0.1.0-1"
-- The project has no public address, so git is told where the repository is: see docs/install.md.
-- LuaRocks drops the first scheme, and git rewrites only an address that has one.
source = { url = "git+file://file:///agent-sandbox" }
description = {
  summary = "An isolated place where an AI agent runs commands and edits files",
  detailed = "The module `sandbox` and the command `sandbox`. Isolation needs bubblewrap.",
  license = "MIT",
}
supported_platforms = { "linux" }
dependencies = {
  "lua >= 5.1, < 5.6", -- below 5.4, through the bridge
  "argparse >= 0.7",
  "lpeg >= 1.0",
  "lua-cjson >= 2.1",
}
-- The core. rockspec/parts.mk builds each optional part whose library it finds.
external_dependencies = {
  CRYPTO = { header = "openssl/sha.h", library = "crypto" },
  PCRE2 = { header = "pcre2.h", library = "pcre2-8" },
  SECCOMP = { header = "seccomp.h", library = "seccomp" },
  UV = { header = "uv.h", library = "uv" },
  ZLIB = { header = "zlib.h", library = "z" },
}
build = {
  type = "make",
  build_pass = false,
  install_target = "rock-files",
  copy_directories = {},
  variables = {
    BUILD = ".build/rock$(LUA_INCDIR)", -- each Lua has objects of its own
    SANITIZE = "",
    CFLAGS = "$(CFLAGS)",
    CPPFLAGS = "-I$(CRYPTO_INCDIR) -I$(PCRE2_INCDIR) -I$(SECCOMP_INCDIR) -I$(UV_INCDIR) -I$(ZLIB_INCDIR)",
    LDFLAGS = "-L$(CRYPTO_LIBDIR) -L$(PCRE2_LIBDIR) -L$(SECCOMP_LIBDIR) -L$(UV_LIBDIR) -L$(ZLIB_LIBDIR)",
    LUA_DIR = "$(LUA_DIR)",
    LUA_INCDIR = "$(LUA_INCDIR)",
    BINDIR = "$(BINDIR)",
    LIBDIR = "$(LIBDIR)",
    LUADIR = "$(LUADIR)",
  },
}
-- LuaRocks' wrapper looks for modules in the current directory, where an agent may have written.
deploy = { wrap_bin_scripts = false }
