# The rock: three ways to install it, and the target that LuaRocks calls back.
.PHONY: install install-rock install-git rock rock-files direct-files tree test-install

ROCKSPEC := $(wildcard rockspec/*.rockspec)
ROCK := $(basename $(notdir $(ROCKSPEC)))
DIST = .build/dist
URL = file://$(CURDIR)
export TREE URL
WANTED = $(if $(filter all,$(WITHOUT)),core,build)

# What `sandbox provider test` runs.
SUITE := $(wildcard spec/conformance/*.lua) \
  $(patsubst %,spec/support/%.lua,conformance files host provider_test remote_suite report tree)

# The rocks that this one needs come from the system's packages, so no rock server is asked.
LUAROCKS = MAKEFLAGS=-s LUAROCKS_CONFIG="$(CURDIR)/rockspec/luarocks-config.lua" \
  LLHTTP_SHARE="$(abspath $(LLHTTP_SHARE))" luarocks --lua-version=$(HOST_LUA)
INTO_TREE = --tree="$$(printf '%s\n' "$$TREE" | sed "s|^~/|$$HOME/|")"
# Has git read the rockspec's source address as URL.
FROM_URL = GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.$${URL\#git+}.insteadOf" \
  GIT_CONFIG_VALUE_0=file:///agent-sandbox

tree:
	@test -n "$$TREE" || { echo 'say where to install: add TREE=DIR' >&2; exit 2; }
	@$(call set_up,$(WANTED) rock)
	+@$(AGAIN) llhttp

install: tree ## Install this checkout into TREE=DIR
	@$(LUAROCKS) make $(INTO_TREE) $(ROCKSPEC)

rock: ## Pack the last commit as a source rock, into .build/dist
	@$(call set_up,rock)
	@mkdir -p $(DIST) && cd $(DIST) && $(FROM_URL) $(LUAROCKS) pack "$(CURDIR)/$(ROCKSPEC)"

install-rock: tree rock ## Pack the source rock, and install that into TREE=DIR
	@$(LUAROCKS) install $(INTO_TREE) $(DIST)/$(ROCK).src.rock

install-git: tree ## Install the last commit of the repository at URL (default: this one) into TREE=DIR
	@$(FROM_URL) $(LUAROCKS) build $(INTO_TREE) $(ROCKSPEC)

test-install: ## As root: try the light rock and the embedded folder in a minimal Debian
	@$(call set_up,build embed minimal)
	+@$(AGAIN) embed-files $(EMBED)/capped
	@spec/embed/minimal_root.sh $(EMBED)

rock-files:
	+@$(AGAIN) $(if $(IS_BRIDGED),bridge-files HOST_CFLAGS=-I$(LUA_INCDIR),direct-files)
	@$(if $(LEFT_OUT),echo 'built without these optional parts: $(LEFT_OUT). `sandbox doctor` names their packages.')

direct-files: build $(COMMAND)
	mkdir -p "$(LUADIR)" "$(LIBDIR)" "$(BINDIR)"
	cp -R lua/. "$(LUADIR)"
	mkdir -p "$(LUADIR)/sandbox/suite" && cp --parents $(SUITE) "$(LUADIR)/sandbox/suite"
	for file in $(patsubst $(BUILD)/lib/%,%,$(MODULES) $(PROGRAMS) $(PORTABLE) $(DESCRIPTION)); do \
	  install -D "$(BUILD)/lib/$$file" "$(LIBDIR)/$$file" || exit; done
	install $(COMMAND) "$(BINDIR)/sandbox"
