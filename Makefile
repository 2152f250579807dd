# SANITIZE=1 builds and tests under ASan and UBSan, in a build directory of its own.
BUILD ?= .build/$(if $(SANITIZE),sanitized,release)
OUT := $(BUILD)/lib/sandbox

CFLAGS ?= -O2 -g
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all)
LANGUAGE = -std=c11 -D_GNU_SOURCE -Wall -Wextra -Icsrc -Icsrc/modules/embed -I$(BUILD)/generated $(LUA_CFLAGS) \
  $(LLHTTP_CFLAGS)
COMPILE = $(CC) $(LANGUAGE) $(CPPFLAGS) $(CFLAGS) $(SANITIZERS) -pthread
LINK = $(CC) $(LDFLAGS) $(SANITIZERS) -pthread
# A static helper starts faster and runs in any image, but the sanitizers need the dynamic loader.
STATIC := $(if $(SANITIZE),,-static-pie)

# The objects of a folder of csrc/modules, csrc/programs or csrc/common, by its last name.
objects = $(patsubst csrc/%.c,$(BUILD)/obj/%.o,$(wildcard csrc/$(1)/*.c csrc/*/$(1)/*.c))

# Installs groups of rockspec/packages.txt, unless SETUP=no. The build follows in a second make.
set_up = $(if $(filter no,$(SETUP)),true,rockspec/setup.sh $(1))
AGAIN = $(MAKE) --no-print-directory --silent $(if $(filter -j%,$(MAKEFLAGS)),,-j"$$(nproc)")

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:
.PHONY: help build test bench spec-programs specs lint format clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 14

# The C parts ######################################################################################

include rockspec/parts.mk

MODULES := $(OUT)/core.so $(OUT)/core/http.so $(OUT)/core/sqlite.so
MODULES += $(OUT)/core/server.so
MODULES += $(OUT)/core/terminal.so $(OUT)/core/editor.so $(OUT)/core/markdown.so
MODULES += $(OUT)/core/duplex.so $(OUT)/core/http1.so
MODULES += $(OUT)/core/tar.so
MODULES += $(OUT)/core/scanner.so $(OUT)/core/hmac.so
PROGRAMS := $(OUT)/sandbox-guest $(OUT)/sandbox-keeper
PROGRAMS += $(OUT)/sandbox-archive $(OUT)/sandbox-stage $(OUT)/sandbox-proxy
PROGRAMS += $(OUT)/sandbox-supervisor
MODULES := $(call built,$(MODULES))
PROGRAMS := $(call built,$(PROGRAMS))
COMMAND := $(BUILD)/bin/sandbox

build: $(MODULES) $(PROGRAMS) $(DESCRIPTION) ## Compile the C modules, the keeper and the guest

$(BUILD)/obj/%.o: csrc/%.c
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -fvisibility=hidden -MMD -MP -c $< -o $@

$(BUILD)/shared.a: $(call objects,binding) $(call objects,common)
	rm -f $@ && $(AR) rcs $@ $^

# nodelete: a worker thread may still be running a module's code when its Lua state closes.
$(MODULES): $(BUILD)/shared.a
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-z,nodelete $(filter %.o,$^) $(BUILD)/shared.a $(LIBS) \
	  $(LIBS_$(basename $(@F))) -o $@

$(PROGRAMS) $(COMMAND): $(BUILD)/shared.a
	@mkdir -p $(@D)
	$(LINK) $(STATIC) $(filter %.o,$^) $(BUILD)/shared.a $(LIBS) -o $@

$(OUT)/core.so: $(call objects,core)
LIBS_core = -luv -lpcre2-8 -ldl
$(OUT)/core/http.so: $(call objects,http) $(call objects,route)
LIBS_http = -lcurl
$(OUT)/core/http1.so: $(call objects,http1) $(LLHTTP_OBJECTS)
$(OUT)/core/duplex.so: $(call objects,duplex) $(call objects,route)
LIBS_duplex = -lcurl -lwslay -lcrypto
$(OUT)/core/sqlite.so: $(call objects,sqlite)
LIBS_sqlite = -lsqlite3
$(OUT)/core/terminal.so: $(call objects,terminal)
$(OUT)/core/editor.so: $(call objects,editor)
LIBS_editor = -ledit
$(OUT)/core/markdown.so: $(call objects,markdown)
LIBS_markdown = -lmd4c
$(OUT)/core/server.so: $(call objects,server)
LIBS_server = -lmicrohttpd
$(OUT)/core/scanner.so: $(call objects,scanner)
LIBS_scanner = -lpcre2-8
$(OUT)/core/hmac.so: $(call objects,hmac)
LIBS_hmac = -lcrypto -lz
$(OUT)/core/tar.so: $(call objects,tar)
LIBS_tar = -larchive

$(OUT)/sandbox-guest: $(call objects,guest)
$(OUT)/sandbox-guest: LIBS = -lpcre2-8
$(OUT)/sandbox-keeper: $(call objects,keeper)
$(OUT)/sandbox-archive: $(call objects,archive)
$(OUT)/sandbox-archive: LIBS = -larchive -lcrypto -lz
$(OUT)/sandbox-stage: $(call objects,stage)
$(OUT)/sandbox-stage: LIBS = $(LUA_STATIC) $(HASHES) -lz
$(OUT)/sandbox-proxy: $(call objects,proxy) $(HTTP1) $(BUILD)/obj/modules/scanner/secret.o
$(OUT)/sandbox-proxy: LIBS = $(LUA_STATIC) $(LIBS_http1) -lnghttp2 -lssl -lcrypto -lz
$(OUT)/sandbox-supervisor: $(call objects,supervisor)
$(OUT)/sandbox-supervisor: LIBS = $(LUA_STATIC) $(HASHES)
$(COMMAND): $(call objects,command)
$(COMMAND): LIBS = -rdynamic $(LUA_STATIC)
$(COMMAND) $(addprefix $(OUT)/sandbox-,archive stage proxy supervisor): STATIC =

$(BUILD)/obj/modules/core/process.o: $(BUILD)/generated/seccomp_program.inc
$(BUILD)/generated/seccomp_program.inc: csrc/programs/seccomp/generate.c
	@mkdir -p $(@D)
	$(COMPILE) $< $(LDFLAGS) -lseccomp -o $(@D)/generate
	$(@D)/generate > $@

include csrc/programs/guest/portable.mk
include csrc/programs/preload/preload.mk
-include $(wildcard $(BUILD)/obj/*/*.d $(BUILD)/obj/*/*/*.d)

# Specs and checks #################################################################################

# C programs that the specs and benchmarks run. `lua` among them carries the sanitizers' runtime.
HOSTS := $(patsubst spec/hosts/%.c,$(BUILD)/hosts/%,$(wildcard spec/hosts/*.c))
# GCC 12's leak check crashes if a loaded library's thread-local block starts 16 bytes into a page.
export ASAN_OPTIONS := intercept_tls_get_addr=0:$(ASAN_OPTIONS)
# Where the programs of spec/tools.txt are kept.
export TOOLS ?= $(CURDIR)/.build/tools
install_tools = spec/support/tools.sh $(1)
WITH_TOOLS := PATH='$(TOOLS)/bin':"$$PATH" \
  NODE_PATH='$(TOOLS)/npm/test/node_modules:$(TOOLS)/npm/sdks/node_modules'
IN_TREE := $(WITH_TOOLS) LUA_PATH='$(CURDIR)/lua/?.lua;$(CURDIR)/lua/?/init.lua;$(CURDIR)/?.lua;;' \
  LUA_CPATH='$(abspath $(BUILD))/lib/?.so;;' SPEC_BUILD='$(abspath $(BUILD))'

$(BUILD)/hosts/%: spec/hosts/%.c
	@mkdir -p $(@D)
	$(COMPILE) $< $(LDFLAGS) $(LUA_LIBS) -o $@

test: ## Install what is missing, then run the specs (SPEC=spec/x_spec.lua picks some)
	@$(call set_up,build rock demo embed bridge test)
	@$(if $(filter no,$(SETUP)),,$(call install_tools,test))
	+@$(AGAIN) specs

spec-programs: build $(HOSTS) $(BUILD)/examples/frame_loop

specs: spec-programs
	@# Without isolation, one cause and cure say more than hundreds of failures.
	@$(if $(SPEC),,$(IN_TREE) $(BUILD)/hosts/lua '$(CURDIR)/lua/sandbox/cli/main.lua' exec -- true </dev/null)
	@$(if $(SPEC),$(IN_TREE) $(BUILD)/hosts/lua spec/support/busted.lua $(SPEC),\
	  $(IN_TREE) spec/support/parallel.sh $(BUILD)/hosts/lua)

$(BUILD)/lib/bench_native.so: spec/bench/native.c
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< $(LDFLAGS) -o $@

$(BUILD)/lib/bench_hyperscan.so: spec/bench/hyperscan.c
	@$(call set_up,bench)
	@mkdir -p $(@D)
	$(COMPILE) -fPIC -shared $< $(LDFLAGS) -lhs -o $@

bench: build $(HOSTS) $(BUILD)/lib/bench_native.so $(BUILD)/lib/bench_hyperscan.so ## Measure against the baselines (BENCH=open picks some)
	@$(IN_TREE) $(BUILD)/hosts/lua spec/bench/init.lua $(BENCH)

C_FILES = $(shell find $(wildcard csrc spec examples) -name '*.[ch]')
LUA_DIRS = $(wildcard lua spec examples csrc)

lint: build ## Run the linters, the type check and the format checks
	@$(call install_tools,lint)
	luacheck --quiet $(LUA_DIRS)
	@$(WITH_TOOLS) stylua --check $(LUA_DIRS)
	@$(WITH_TOOLS) biome ci --error-on-warnings --colors=off
	clang-format --dry-run --Werror $(C_FILES)
	@$(WITH_TOOLS) lua-language-server --check lua --checklevel=Warning --configpath $(CURDIR)/.luarc.json \
	  --logpath $(abspath $(BUILD))/lls/log --metapath $(abspath $(BUILD))/lls/meta
	printf '%s\n' $(filter %.c,$(or $(TIDY),$(C_FILES))) | \
	  xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- $(LANGUAGE)

format: ## Format all C and Lua, and the page's HTML, CSS and JavaScript
	@$(call install_tools,lint)
	@$(WITH_TOOLS) stylua $(LUA_DIRS)
	@$(WITH_TOOLS) biome check --write
	clang-format -i $(C_FILES)

clean: ## Remove what was built
	rm -rf .build

# Examples and installation ########################################################################

.PHONY: demo frame-loop
demo: ## Install what is missing, then run the sales job (CSV=FILE gives other data)
	@$(call set_up,build demo)
	+@$(AGAIN) build
	@$(IN_TREE) lua5.4 examples/sales/run.lua $${CSV:+"$$CSV"}

$(BUILD)/examples/frame_loop: examples/frame_loop/main.c
	@mkdir -p $(@D)
	$(COMPILE) $< $(LDFLAGS) $(LUA_LIBS) -o $@

frame-loop: ## Run an agent inside a C program's 60 Hz loop
	@$(call set_up,build)
	+@$(AGAIN) build $(BUILD)/examples/frame_loop
	@$(IN_TREE) $(BUILD)/examples/frame_loop examples/frame_loop/game.lua

include rockspec/rock.mk
-include spec/fuzz/fuzz.mk
-include spec/landlock/landlock.mk
-include spec/soak/soak.mk
include csrc/modules/embed/embed.mk
include csrc/modules/bridge/bridge.mk
-include spec/lua55/lua55.mk
-include spec/bench/peers/peers.mk
-include spec/standins/providers.mk
-include spec/outside/outside.mk
-include spec/counterparts/models.mk
