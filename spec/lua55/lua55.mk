# The same sources and specs on Lua 5.5, from conda-forge unless LUA55 names another prefix.
.PHONY: test-lua55 lua55-specs

LUA55 ?= $(TOOLS)/conda/lua
LUA55_ROCKS = $(TOOLS)/lua55-rocks
LUA55_QUICK := spec/json_spec.lua spec/agent/loop_spec.lua spec/agent/middleware_spec.lua \
  spec/undo/box_spec.lua

test-lua55: $(if $(SPEC),build) ## Run specs on Lua 5.5: a few, or SPEC=FILES, or SPEC=all
	@test -x $(LUA55)/bin/lua || $(call install_tools,lua55)
	@test -e $(LUA55_ROCKS)/done || spec/lua55/rocks.sh $(LUA55) $(LUA55_ROCKS)
	@find $(LUA_DIRS) -name '*.lua' | xargs -n 1 $(LUA55)/bin/luac -p
	@# Only Lua is taken from the prefix, whose other headers and libraries would hide the system's.
	@mkdir -p .build/lua55/lua && cp -uP $(LUA55)/include/l*ua*.h $(LUA55)/include/lauxlib.h \
	  $(LUA55)/lib/liblua.so* .build/lua55/lua
	+@$(AGAIN) lua55-specs LUA54_BUILD=$(abspath $(BUILD)) BUILD=.build/lua55 CFLAGS=-O0 \
	  LUA_CFLAGS=-I.build/lua55/lua \
	  LUA_LIBS='-L.build/lua55/lua -Wl,-rpath,$(CURDIR)/.build/lua55/lua -llua'

lua55-specs: export LUA_PATH_5_5 = $(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;$\
  $(CURDIR)/?/init.lua;$(LUA55_ROCKS)/?.lua;/usr/share/lua/5.4/?.lua;/usr/share/lua/5.4/?/init.lua
lua55-specs: export LUA_CPATH_5_5 = $(abspath $(BUILD))/lib/?.so;$(LUA55_ROCKS)/?.so
# These test builds for Lua 5.4, or need luv.
lua55-specs: export EXCEPT = spec/(bridge/|embed/|install_spec|examples/hosts_spec|manual/tutorial|$\
  landlock/(provider|promises)_spec)
lua55-specs: build $(HOSTS) $(BUILD)/examples/frame_loop
	@# LUA_CPATH is left to the mock servers, which need luv and so run on Lua 5.4.
	@$(IN_TREE) LUA_CPATH='$(LUA54_BUILD)/lib/?.so;;' \
	  $(if $(filter all,$(SPEC)),spec/support/parallel.sh $(BUILD)/hosts/lua,\
	  $(BUILD)/hosts/lua spec/support/busted.lua $(or $(SPEC),$(LUA55_QUICK)))
