# libsandbox.a, sandbox.h and the helper programs, for a host that has no LuaRocks.
.PHONY: embed embed-files game

EMBED ?= $(BUILD)/embed
OBJCOPY ?= objcopy
CJSON_STATIC ?= $(or $(call library,liblua$(LUA_VERSION)-cjson.a),$(error install lua-cjson-dev, or set CJSON_STATIC))
LPEG_STATIC ?= $(or $(call library,liblua$(LUA_VERSION)-lpeg.a),$(error install lua-lpeg-dev, or set LPEG_STATIC))

COMMAND_ONLY := terminal editor server markdown
EMBEDDED := $(filter-out $(COMMAND_ONLY),$(basename $(notdir $(MODULES))))
EMBEDDED_LUA := $(filter-out $(addprefix lua/sandbox/,bridge/% cli/% helpers/% types/%),$(LUA_SOURCES))
EMBEDDED_LIBS = $(sort $(foreach module,$(EMBEDDED),$(LIBS_$(module)))) -lm -pthread
HELPERS_LUA := $(filter-out $(addprefix lua/sandbox/,bridge/% cli/% types/%),$(LUA_SOURCES))

embed: ## Build libsandbox.a and a folder to ship with its host (EMBED=DIR says where)
	@$(call set_up,$(WANTED) embed)
	@rm -rf $(EMBED)/sandbox # so that the libraries are today's
	+@$(AGAIN) embed-files
	@echo "built in $(EMBED)"

embed-files: $(EMBED)/libsandbox.a $(EMBED)/sandbox.h $(EMBED)/sandbox.pc $(EMBED)/sandbox

$(BUILD)/generated/bundle.list: FORCE
	@mkdir -p $(@D)
	@echo cjson lpeg $(patsubst sandbox.core.core,sandbox.core,$(EMBEDDED:%=sandbox.core.%)) \
	  $(LEFT_OUT:%=-sandbox.core.%) $(EMBEDDED_LUA) > $@.new && $(KEEP_IF_SAME)

$(BUILD)/generated/bundle.o: $(BUILD)/generated/bundle.list csrc/modules/embed/bundle.lua $(EMBEDDED_LUA) \
  | $(OUT)/sandbox-stage
	$(OUT)/sandbox-stage csrc/modules/embed/bundle.lua "$$(cat $<)" > $(@:.o=.c)
	$(COMPILE) -fPIC -fvisibility=hidden -c $(@:.o=.c) -o $@

# One object with two global names, so that nothing clashes with the host's own cjson or LPeg.
$(EMBED)/libsandbox.a: $(BUILD)/generated/bundle.o $(BUILD)/shared.a \
  $(if $(filter http1,$(EMBEDDED)),$(LLHTTP_OBJECTS)) \
  $(foreach part,embed $(EMBEDDED) $(if $(filter http duplex,$(EMBEDDED)),route),$(call objects,$(part)))
	@mkdir -p $(@D)
	$(OBJCOPY) --redefine-sym stderr=sb_cjson_stderr $(CJSON_STATIC) $(BUILD)/cjson.a
	$(LD) -r $(filter %.o,$^) $(BUILD)/shared.a $(BUILD)/cjson.a $(LPEG_STATIC) -o $(BUILD)/sandbox.o
	$(OBJCOPY) -G sandbox_preload -G sandbox_set_helpers $(BUILD)/sandbox.o
	rm -f $@ && $(AR) rcs $@ $(BUILD)/sandbox.o

$(EMBED)/sandbox.h: csrc/modules/embed/sandbox.h
	install -D -m 644 $< $@

# What a host loads because of us. The libraries that ship are found from this.
$(BUILD)/libsandbox.so: $(EMBED)/libsandbox.a
	$(LINK) -shared -u sandbox_preload $< $(EMBEDDED_LIBS) -o $@

# It links the libraries that ship, so the host's build needs none of our dependencies either.
$(EMBED)/sandbox.pc: $(BUILD)/libsandbox.so $(EMBED)/sandbox
	printf '%s\n' 'Name: sandbox' 'Description: agent-sandbox, without Lua itself' \
	  'Version: $(word 3,$(subst -, ,$(ROCK)))' 'Cflags: -I$${pcfiledir}' \
	  'Libs: -L$${pcfiledir} -lsandbox -L$${pcfiledir}/sandbox/lib '"$$(patchelf --print-needed $< | \
	  grep -Fx "$$(ls $(EMBED)/sandbox/lib)" | sed 's/^/-l:/' | xargs) -lm -ldl -pthread" > $@

$(EMBED)/sandbox: $(PROGRAMS) $(PORTABLE) $(DESCRIPTION) $(BUILD)/libsandbox.so csrc/modules/embed/ship.sh
	mkdir -p $@/lib && rm -rf $@/lua $@/sandbox-* && touch $@
	cp $(PROGRAMS) $(PORTABLE) $(DESCRIPTION) $@ && cp --parents $(HELPERS_LUA) $@
	$(if $(SANITIZE),,csrc/modules/embed/ship.sh $@ $(BUILD)/libsandbox.so)

LINK_HOST = $(COMPILE) $(filter %.c,$^) $(LDFLAGS) $(EMBED)/libsandbox.a $(EMBEDDED_LIBS) $(LUA_STATIC) \
  -Wl,-rpath,'$$ORIGIN/sandbox/lib'

$(EMBED)/capped: spec/embed/capped.c $(EMBED)/libsandbox.a | $(EMBED)/sandbox
	$(LINK_HOST) -o $@

$(EMBED)/sdl_game: $(wildcard examples/sdl_game/*.[ch]) $(EMBED)/libsandbox.a | $(EMBED)/sandbox
	$(LINK_HOST) -lSDL2 -lSDL2_ttf -o $@

game: ## Play the SDL2 example, whose console talks to an agent
	@$(call set_up,build embed game)
	+@$(AGAIN) $(EMBED)/sdl_game
	@$(EMBED)/sdl_game examples/sdl_game

spec-programs: embed-files $(EMBED)/capped
spec-programs: $(if $(shell pkg-config --exists SDL2_ttf 2>/dev/null && echo yes),$(EMBED)/sdl_game)
