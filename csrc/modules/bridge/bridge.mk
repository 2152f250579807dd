# The bridge: sandbox.so for a host whose Lua is older than 5.4, and the folder that it runs.
#
# A host exports lua_gettop and the rest, and the loader would bind our modules to those. So the
# hidden Lua has each function under another name, and the modules are linked again to call that.
.PHONY: bridge bridge-modules bridge-files test-bridge

BRIDGE := $(BUILD)/bridge
HIDDEN := $(BRIDGE)/sandbox-5.4
HIDDEN_LUA := $(HIDDEN)/sandbox/libsandbox-lua.so
BRIDGE_OBJ := $(BUILD)/obj/modules/bridge
BRIDGE_SOURCES := $(addprefix csrc/modules/bridge/,host.c page.c page.h side.c side.h)
# The static libraries of other rocks. Without lyaml's, the library reads no YAML.
HIDDEN_cjson = $(CJSON_STATIC)
HIDDEN_lpeg = $(LPEG_STATIC)
HIDDEN_yaml = $(YAML_STATIC) -lyaml
YAML_STATIC ?= $(call library,liblua5.4-yaml.a)
HIDDEN_ROCKS = $(patsubst %,$(HIDDEN)/sandbox/rocks/%.so,cjson lpeg $(if $(YAML_STATIC),yaml))
PUBLIC_MODULES = $(shell grep -rL '^-- Internal: ' lua/sandbox --exclude-dir=types | \
  sed 's|^lua/||; s|\.lua$$||; s|/init$$||; s|/|_|g')
# The name that pkg-config has for the host's Lua. LuaJIT takes a module built for lua5.1.
HOST ?= lua5.1

bridge: ## Build sandbox.so for LuaJIT and Lua 5.1 (or HOST=lua5.2, HOST=lua5.3)
	@$(call set_up,build embed bridge)
	+@$(AGAIN) $(BRIDGE)/$(HOST)/sandbox.so
	@echo "add $(abspath $(BRIDGE))/$(HOST)/?.so to package.cpath"

$(BRIDGE_OBJ)/names: $(filter %.a,$(LUA_STATIC))
	@mkdir -p $(@D)
	@test -n '$<' || { echo 'the bridge needs liblua5.4.a: install liblua5.4-dev, or set LUA_STATIC' >&2; exit 1; }
	nm -g --defined-only $< | awk '$$3 ~ /^lua(L|open)?_/ { print $$3 }' > $@
	sed 's/^/--wrap=/' $@ > $@.wrap
	{ sed 's/.*/& __wrap_&/' $@; printf 'std%s sb_std%s\n' in in out out err err; } > $@.map

# link_hidden INPUTS,EXPORTS: a shared object in which no name is one of Lua's own.
define link_hidden
@mkdir -p $(@D)
$(LD) -r --whole-archive $(filter-out -l%,$(1)) -o $(BRIDGE_OBJ)/$(@F).o
$(OBJCOPY) --redefine-syms=$(BRIDGE_OBJ)/names.map $(BRIDGE_OBJ)/$(@F).o
echo '{ global: $(2); local: *; };' > $(BRIDGE_OBJ)/$(@F).exports
$(LINK) -shared -Wl,-Bsymbolic,-z,defs,-z,nodelete,-soname,$(@F) $(BRIDGE_OBJ)/$(@F).o \
  -Wl,--version-script=$(BRIDGE_OBJ)/$(@F).exports $(filter %/streams.o %.so,$^) $(filter -l%,$(1)) -lm -o $@
endef

$(HIDDEN_LUA): $(addprefix $(BRIDGE_OBJ)/,names hidden.o page.o side.o streams.o)
	$(call link_hidden,$(addprefix $(BRIDGE_OBJ)/,hidden.o page.o side.o) $(LUA_STATIC),__wrap_*; sandbox_hidden_*)

$(HIDDEN)/sandbox/rocks/%.so: $(BRIDGE_OBJ)/streams.o $(HIDDEN_LUA)
	$(call link_hidden,$(HIDDEN_$*),luaopen_$*)

bridge-modules: $(MODULES)
$(BRIDGE)/linked: $(MODULES) $(PROGRAMS) $(PORTABLE) $(DESCRIPTION) $(HIDDEN_LUA) $(HIDDEN_ROCKS)
	+$(MAKE) --no-print-directory bridge-modules OUT=$(HIDDEN)/sandbox \
	  LIBS='-Wl,-z,defs,@$(BRIDGE_OBJ)/names.wrap $(HIDDEN_LUA) -lm'
	cp -fl $(PROGRAMS) $(PORTABLE) $(DESCRIPTION) $(HIDDEN)/sandbox
	ln -sfnr lua $(HIDDEN)/lua
	touch $@

$(BRIDGE)/%/sandbox.so: $(BRIDGE_SOURCES) $(HIDDEN_LUA) | $(BRIDGE)/linked
	@mkdir -p $(@D) && ln -sfnr $(HIDDEN) $(@D)/sandbox-5.4
	$(CC) $(or $(HOST_CFLAGS),$$(pkg-config --cflags $*)) \
	  $(LANGUAGE) $(CFLAGS) $(SANITIZERS) $(LDFLAGS) -fPIC -fvisibility=hidden -shared $(filter %.c,$^) \
	  $(HIDDEN_LUA) -ldl -Wl,-z,nodelete,-rpath,'$$ORIGIN/sandbox-5.4/sandbox' \
	  $(PUBLIC_MODULES:%=-Wl,--defsym=luaopen_%=luaopen_sandbox) -o $@

# The `sandbox` command of such a rock runs the hidden Lua too.
$(BRIDGE)/command: csrc/programs/command/main.c $(BUILD)/shared.a $(HIDDEN_LUA)
	$(COMPILE) -DSB_HOST_LUA='"$(HOST_LUA)"' $(LDFLAGS) $^ -Wl,@$(BRIDGE_OBJ)/names.wrap \
	  $(foreach lib,lib lib64,-Wl,-rpath,'$$ORIGIN/../$(lib)/lua/$(HOST_LUA)/sandbox-5.4/sandbox') -o $@

bridge-files: $(BRIDGE)/rock/sandbox.so $(BRIDGE)/command
	mkdir -p "$(LIBDIR)" && cp -RL $(BRIDGE)/rock/. "$(LIBDIR)"
	install -D $(BRIDGE)/command "$(BINDIR)/sandbox"

test-bridge: $(BRIDGE)/lua5.4/sandbox.so build $(HOSTS) ## Run the conformance suite, or SPEC, through the bridge
	@$(IN_TREE) $(BUILD)/hosts/lua spec/bridge/busted.lua $(or $(SPEC),spec/conformance)

# The sanitizers' runtime is only in our own interpreter, which is Lua 5.4.
spec-programs: $(BRIDGE)/command $(patsubst %,$(BRIDGE)/%/sandbox.so,lua5.4 \
  $(if $(SANITIZE),,$(shell for lua in lua5.1 lua5.2 lua5.3; do pkg-config --exists $$lua 2>/dev/null && echo $$lua; done)))
bench: $(BRIDGE)/lua5.4/sandbox.so
