-- Slow
-- Against `rclone serve s3`, whose buckets are directories. Every mount names it as its endpoint.
local cli = require "spec.support.cli"
local files = require "spec.support.files"
local host = require "spec.support.host"
local sandbox = require "sandbox"
local support = require "spec.mounts.support"

local SECRET = "secret-" .. host.unique()
local KEYS = { access_key_id = "key-id", secret_access_key = SECRET }

-- The time goes into starting rclone, so the sanitizers get only the specs that reach more C.
local function plain(name, body)
  local function skip() pending("the other specs of buckets run the same C") end
  it(name, host.build:find("sanitized$") and skip or body)
end

describe("an S3 mount", function()
  if not host.run("rclone serve --help"):find("\n%s+s3%s") then
    return pending("rclone 1.65 or later, for its S3 server, is not installed")
  end
  local server, state, name, objects
  setup(function()
    local line = "mkdir root; rclone serve s3 root --config= --addr 127.0.0.1:0 --dir-cache-time 0"
    server = support.serve(
      line,
      "127%.0%.0%.1:(%d+)/",
      { RCLONE_AUTH_KEY = ('"key-id,%s"'):format(SECRET) }
    )
  end)
  teardown(function() server.close() end)
  before_each(function()
    state, name = host.directory(), "b" .. host.unique()
    objects = ("%s/root/%s/in"):format(server.path, name)
    host.write(objects .. "/a", "A")
    host.write(objects .. "/dir/b", "B")
    host.write(objects .. "side/c", "C")
  end)
  after_each(function() local _ <close> = state end)

  local function mount(changes)
    local given = { bucket = ("s3://%s/in/"):format(name), target = "/data", writable = true }
    given.endpoint, given.credentials = server.url, KEYS
    for key, value in pairs(changes or {}) do
      given[key] = value
    end
    return given
  end

  local function open(changes, more)
    more = more or {}
    more.mounts, more.state_dir = { mount(changes) }, state.path
    return sandbox.open(more)
  end

  local function stored()
    local found = {}
    for path in host.run("cd %s && find . -type f", objects):gmatch("%./([^\n]*)") do
      found[path] = host.read(objects .. "/" .. path)
    end
    return found
  end

  local function copies() return host.list(state / "buckets") end

  it("shows a prefix, read-only by default, with the credentials kept outside", function()
    local shown <close> = assert(open { writable = false })
    assert.equal("A B", files.sh(shown, "cat /data/a; printf ' '; cat /data/dir/b"))
    assert.same({ "a", "dir" }, files.names(shown, "/data"))
    assert.equal("permission_denied", files.code(shown:write_file("/data/a", "x")))
    assert.same({}, copies())
    local box <close> = assert(open({}, { name = "n" }))
    assert.is_false(support.is_inside(box, SECRET))
    assert.equal("", support.traces(SECRET, state.path))
    assert(box:destroy())
    assert.same({}, copies())
  end)

  it("syncs what was added, changed and deleted, and touches no other object", function()
    local box <close> = assert(open())
    host.write(objects .. "/theirs", "T")
    local odd = "/data/new/-# é;*[1]／ '$(x)' "
    assert(box:write_file(odd, files.ALL_BYTES))
    files.sh(box, "cd /data; printf Z >a; rm dir/b; : >empty")
    assert.same({ uploaded = 3, deleted = 1, skipped = {} }, assert(box:sync()))
    assert.same({ a = "Z", empty = "", theirs = "T", [odd:sub(7)] = files.ALL_BYTES }, stored())
    assert.same({ uploaded = 0, deleted = 0, skipped = {} }, assert(box:sync()))
    files.sh(box, "cd /data; printf Y >a; rm -r new empty")
    assert.is_true(box:close())
    assert.same({ a = "Y", theirs = "T" }, stored())
    assert.same({}, copies())
  end)

  plain("loses no write through a mapping, which leaves a file's times as they were", function()
    local memory = host.run("mktemp -d -p /dev/shm"):match("^/%S+") -- no flush protects its pages
    finally(function() host.run("rm -r %s", memory) end)
    local box <close> = assert(sandbox.open { mounts = { mount() }, state_dir = assert(memory) })
    local job = assert(box:spawn [[python3 -c '
import mmap, os
mapped = mmap.mmap(os.open("/data/a", os.O_RDWR), 1)
mapped[:] = b"1"; open("ready", "w"); input(); mapped[:] = b"2"']])
    host.eventually(function() return box:stat("ready") end)
    assert.equal(1, assert(box:sync()).uploaded)
    assert(job:write("\n"))
    assert.equal(0, assert(job:wait()).exit_code)
    assert.is_true(box:close())
    assert.equal("2", stored().a)
  end)

  it("follows no link, and deletes nothing that one has replaced", function()
    local outside <close> = host.directory { private = "P", b = "P" }
    local box <close> = assert(open())
    local line = "cd /data; rm -r dir; ln -s %s dir; ln -sf %s/private a; mkfifo pipe; printf N >n"
    files.sh(box, line:format(outside.path, outside.path))
    assert.same({ "/data/a", "/data/dir", "/data/pipe" }, assert(box:sync()).skipped)
    assert.is_true(box:close())
    assert.same({ a = "A", ["dir/b"] = "B", n = "N" }, stored())
    assert.same({ "b", "private" }, host.list(outside.path))
  end)

  plain("overwrites nothing that someone else has written, unless it is told to", function()
    local box <close> = assert(open())
    files.sh(box, "cd /data; printf 1 | tee a both mine; rm dir/b")
    for _, path in ipairs { "a", "both", "dir/b" } do
      host.write(objects .. "/" .. path, "2")
    end
    local _, err = box:sync()
    assert.same({ "sync_failed", { "/data/a", "/data/both" } }, { err.code, err.conflicts })
    assert.same({ a = "2", both = "2", ["dir/b"] = "2", mine = "1" }, stored())
    assert.same(
      { "/data/a", "/data/both", "/data/dir/b" },
      assert(box:sync { on_conflict = "theirs" }).skipped
    )
    assert(box:write_file("/data/a", "3"))
    assert.equal("sync_failed", files.code(box:sync()))
    assert.equal(1, assert(box:sync { on_conflict = "ours" }).uploaded)
    assert.same({ a = "3", both = "2", ["dir/b"] = "2", mine = "1" }, stored())
    assert.is_true(box:close())
  end)

  plain("keeps the files of a last sync that fails, and says where and how to try again", function()
    local box <close> = assert(open())
    assert(box:write_file("/data/new", "N"))
    assert(os.rename(server.path .. "/root/" .. name, server.path .. "/away"))
    local _, err = box:close()
    assert(os.rename(server.path .. "/away", server.path .. "/root/" .. name))
    assert.equal("sync_failed", err.code)
    assert.equal("N", host.read(err.path .. "/new"))
    cli.has(err.message, "kept in " .. err.path)
    cli.has(err.message, ("sandbox sync --copy %s --state-dir '%s'"):format(err.copy, state.path))
    assert(sandbox.gc { state_dir = state.path })
    cli.has(
      files.message(sandbox.sync { state_dir = state.path }),
      "its credentials are not stored"
    )
    local retry = { state_dir = state.path, copy = err.copy, credentials = KEYS }
    assert.equal(1, assert(sandbox.sync(retry)).uploaded)
    assert.equal("N", stored().new)
    assert.equal("not_found", files.code(sandbox.sync(retry)))
  end)

  it("reports through shutdown a failure that a <close> variable could not", function()
    do
      local box <close> = assert(open())
      assert(box:write_file("/data/line\nbreak", "N"))
    end
    local _, err = sandbox.shutdown(60)
    cli.has(err.message, "rename /data/line?break")
    assert.is_true(sandbox.shutdown())
    assert.equal("N", host.read(err.path .. "/line\nbreak"))
  end)

  it("syncs after a host that is killed", function()
    local literal = require("spec.support.http_server").literal
    host.run_lua(
      ([[
      local box = assert(require("sandbox").open(%s))
      assert(box:write_file("/data/last", "L"))
      os.execute("kill -9 $PPID")]]):format(
        literal { mounts = { mount() }, state_dir = state.path }
      )
    )
    host.eventually(function() return not copies()[1] end)
    assert.equal("L", stored().last)
  end)

  plain("syncs a sandbox that is collected, into a prefix that did not exist", function()
    assert(assert(open { bucket = ("s3://%s/in/fresh"):format(name) }):write_file("/data/f", "F"))
    collectgarbage()
    host.eventually(function() return not copies()[1] end)
    assert.equal("F", stored()["fresh/f"])
  end)

  plain("syncs a named sandbox on stop, close and destroy, and outlasts its expiry", function()
    local box <close> = assert(open({}, { name = "n" }))
    assert(box:write_file("/data/1", ""))
    assert(box:stop())
    assert.equal("", stored()["1"])
    assert(box:start() and box:write_file("/data/2", "") and box:close())
    assert.equal("", stored()["2"])
    local again <close> = assert(open({}, { name = "n" }))
    assert.same({ "1", "2", "a", "dir" }, files.names(again, "/data"))
    assert(again:write_file("/data/3", "") and again:destroy())
    assert.equal("", stored()["3"])
    assert.same({}, copies())

    assert(assert(open({}, { name = "n", idle_ttl = 0.2, delete_after = 0 })):close())
    host.eventually(function() return not host.list(state / "sandboxes")[1] end)
    assert.equal(1, #copies())
    assert(sandbox.gc { state_dir = state.path })
    assert.same({}, copies())
  end)

  plain("says why it cannot be mounted, and leaves nothing", function()
    local _, err = open { credentials = { access_key_id = "key-id", secret_access_key = "wrong" } }
    assert.equal("mount_failed", err.code)
    cli.has(err.message, "SignatureDoesNotMatch")
    assert.equal("mount_failed", files.code(open { bucket = "s3://absent" }))
    assert.equal("too_large", files.code(open { max_size = 1 }))
    assert.equal("invalid_path", files.code(open({}, { paths = { deny = { "/data/\0" } } })))
    assert.equal("invalid_argument", files.code(open({}, { writes = "staged" })))
    for _, wrong in ipairs {
      { bucket = "s3://key:hunter2@b" },
      { bucket = "s3://b,env_auth=true:hunter2" },
      { bucket = "s3://b/../c" },
      { bucket = ":local:/" },
      { endpoint = server.url:gsub("//", "//a:hunter2@") .. "" },
      { credentials = { access_key_id = "hunter2" } },
    } do
      err = select(2, open(wrong))
      assert.equal("invalid_argument", err.code)
      assert.not_matches("hunter2", err.message)
    end
    assert.same({}, copies())
    assert.same({}, host.list(state / "scratch"))
  end)

  plain("is the flag --bucket, and `sandbox sync`", function()
    local result = cli.run(
      state,
      ([[unset AWS_SESSION_TOKEN; export AWS_ACCESS_KEY_ID=key-id AWS_SECRET_ACCESS_KEY=%s
      sandbox create n --bucket s3://%s/in,target=/data,rw,endpoint=%s; trap 'sandbox rm n' EXIT
      sandbox exec --sandbox-id n -- 'printf 1 >/data/a'; cat %s/a; printf 2 >%s/a
      sandbox exec --sandbox-id n -- 'printf 3 >/data/a'; echo " exec $?"
      sandbox sync n --on-conflict ours; sandbox sync --json]]):format(
        SECRET,
        name,
        server.url,
        objects,
        objects
      )
    )
    local json = '{"deleted":0,"skipped":[],"status":"ok","uploaded":0}'
    assert.equal(("n\n1 exec 1\n1 uploaded, 0 deleted\n%s\nn\n"):format(json), result.out)
    cli.has(result.err, "someone else has written /data/a")
    assert.equal("3", stored().a)
  end)

  plain("syncs a copy that the first format has stored", function()
    local copy = state / "buckets/0123456789abcdef-1"
    local record = '{["version"]=1,["bucket"]="s3://%s/in",["target"]="/data",["endpoint"]=%q,'
      .. '["max_size"]=99,["credentials"]={["access_key_id"]=true,},'
      .. '["owner"]="/gone",["untrusted"]={},}'
    host.write(copy .. "/record", record:format(name, server.url))
    host.write(
      copy .. "/manifest",
      '{["a"]={["stamp"]="1 1 1",["object"]={["size"]=1,["time"]="2026-01-01 00:00:00",'
        .. '["hash"]="7fc56270e7a70fa81a5935b72eacbe29",},},}'
    )
    host.write(copy .. "/files/a", "new")
    assert(sandbox.sync { state_dir = state.path, copy = "0123456789abcdef-1", credentials = KEYS })
    assert.equal("new", stored().a)
  end)
end)
