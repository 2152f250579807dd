local host = require "spec.support.host"

-- Building it needs a registry, so this checks what a change to the rock most easily breaks.
describe("the Containerfile", function()
  it("copies every file that the rock is made of", function()
    local copied = {}
    for words in host.read("examples/container/Containerfile"):gmatch("\nCOPY ([^\n]*) %S+") do
      for source in words:gmatch("%S+") do
        copied[source] = true
      end
    end
    local suite = host.run("env -u MAKEFLAGS make -s --eval 'show: ; @echo $(SUITE)' show")
    assert.matches("^spec/conformance/", suite)
    local missing = {}
    for file in ("LICENSE Makefile csrc lua rockspec " .. suite):gmatch("%S+") do
      missing[#missing + 1] = not (copied[file] or copied[file:match("^(.*)/")]) and file or nil
    end
    assert.same({}, missing)
  end)
end)
