local agents = require "spec.agent.support"
local cli = require "spec.support.cli"
local files = require "spec.support.files"
local host = require "spec.support.host"
local support = require "spec.undo.support"

local GIT = support.GIT
local PROJECT = ([[
  mkdir -p src/deep empty; echo 'int main;' > src/a.c; echo b > src/deep/b; echo .env > .gitignore
  printf '#!/bin/sh\n' > run; chmod 755 run; ln -s src/a.c link
  GIT init -q; GIT add .; GIT commit -qm one
  echo staged > staged; GIT add staged; echo uncommitted >> src/a.c
  echo KEY=1 > .env; chmod 600 .env
  printf '\0\377' > $'odd \n\377name'; chmod 2750 src/deep; head -c 700000 /dev/urandom > blob
  printf '#!/bin/sh\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
  git config alias.x '!true'
]]):gsub("GIT ", GIT)

describe("sandbox undo", function()
  for _, provider in ipairs { host.provider(), "local_shell" } do
    it("restores a repository that a run has deleted, on " .. provider, function()
      local scene <close> = support.scene(PROJECT)
      local before = scene:tree()
      host.write(
        scene.dir / "replay.jsonl",
        cli.replay { "find . -delete; :", { content = "oops" } }
      )
      local line =
        "sandbox run --workspace workspace --model replay:replay.jsonl --provider %s tidy"
      assert.equal(0, cli.run(scene.dir, line:format(provider)).code)
      local deleted = scene:tree()
      assert.is_nil(scene:read("src/a.c"))
      cli.has(cli.run(scene.dir, "sandbox undo --workspace workspace --list").out, "  tidy\n")
      local ran = cli.run(scene.dir, "cd workspace && sandbox undo")
      cli.has(ran.out, "restored  src/a.c\n")
      assert.equal(before, scene:tree())
      assert.equal("", scene:host("git fsck --strict"))
      scene:undo("--redo")
      assert.equal(deleted, scene:tree())
      scene:undo()
      assert.equal(before, scene:tree())
    end)
  end

  it("goes back one run at a time, past runs that changed nothing", function()
    local scene <close> = support.scene("echo 0 > a")
    for _, command in ipairs { "echo 1 > a", "echo 2 > a", "true" } do
      scene:run { command }
    end
    cli.has(scene:undo("--dry-run").patch, "-2\n+1\n")
    assert.equal("2\n", scene:read("a"))
    scene:undo()
    assert.equal("1\n", scene:read("a"))
    scene:undo()
    assert.equal("0\n", scene:read("a"))
    local ran = cli.run(scene.dir, "sandbox undo --workspace workspace")
    assert.same({ 1, "sandbox: no run is left to take back\n" }, { ran.code, ran.err })
  end)

  it("takes back an MCP client's calls one at a time", function()
    local scene <close> = support.scene("touch a b")
    local function call(command, flags)
      local lines = {
        '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}',
        '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":'
          .. '{"name":"execute","arguments":{"command":"%s"}}}\n',
      }
      host.write(scene.dir / "in", table.concat(lines, "\n"):format(command))
      local line = "rm -f out; { cat in; until grep -qs 'exit code' out; do sleep .01; done; } | "
        .. "sandbox mcp --workspace workspace %s >out"
      assert.equal(0, cli.run(scene.dir, line:format(flags or "")).code)
    end
    call("rm a")
    call("rm b")
    call("touch c", "--no-undo")
    assert.equal("execute rm b", scene:undo("--list").runs[1].label)
    scene:undo()
    assert.equal("b c", scene:names())
    scene:undo()
    assert.equal("a b c", scene:names())
  end)

  it("makes its first copy during the first model call, even one that never yields", function()
    local scene <close> = support.scene("echo content > a")
    local copied = "until grep -qs content ../state/*/history/*/pack; do sleep 0.01; done"
    local status
    scene:run {
      function()
        status = select(2, host.run("cd %s && timeout 20 sh -c %s", scene.workspace, copied))
      end,
    }
    assert.equal(0, status)
  end)

  it("records nothing when it is turned off", function()
    local scene <close> = support.scene("echo 0 > a")
    host.write(scene.dir / "replay.jsonl", cli.replay { "rm a", { content = "gone" } })
    local line = "sandbox run --no-undo --workspace workspace --model replay:replay.jsonl go"
    assert.equal(0, cli.run(scene.dir, line).code)
    cli.has(cli.run(scene.dir, "sandbox undo --workspace workspace").err, "no agent has worked in")
    assert.equal("", host.run("ls %s | grep history", scene.state))
  end)

  it("spares the user's changes, and loses neither side of a file that both changed", function()
    local scene <close> =
      support.scene("seq 9 > apart; echo 0 | tee same mine theirs gone > dropped")
    scene:run {
      "sed -i 1s/1/one/ apart; echo agent | tee same theirs dropped > made; rm gone",
      scene:user "echo user > mine; echo user > new; sed -i 9s/9/nine/ apart",
      "mkdir d; echo agent > d/x",
    }
    scene:host("echo user | tee same made > d/y; rm dropped")
    local undone = scene:undo()
    assert.equal("1\n2\n3\n4\n5\n6\n7\n8\nnine\n", scene:read("apart"))
    assert.equal(
      "d/y:user dropped.before-undo:0 gone:0 made:user mine:user new:user same:user "
        .. "same.before-undo:0 theirs:0 ",
      (scene:host("grep -r '' * --exclude apart"):gsub("\n", " "))
    )
    assert.same({
      { path = "dropped", earlier = "dropped.before-undo" },
      { path = "made" },
      { path = "same", earlier = "same.before-undo" },
    }, undone.conflicts)
  end)

  it("takes back the user's changes too with --all, and gives them back with --redo", function()
    local scene <close> = support.scene("echo 0 > a")
    scene:run { "echo 1 > a" }
    scene:host("echo 2 > a; echo user > b")
    scene:undo("--all")
    assert.equal("a:0\n", scene:host("grep -H '' *"))
    scene:undo("--redo")
    assert.equal("a:2\nb:user\n", scene:host("grep -H '' *"))
  end)

  it("neither copies nor removes what the run's rules denied, even with --all", function()
    local scene <close> = support.scene("mkdir keys; echo SECRET | tee keys/a b.pem; echo 0 > a")
    local before = scene:tree()
    scene:open { paths = { deny = { "keys", "**/*.pem" } } }
    scene:run { "echo 1 > a" }
    scene:undo("--all")
    assert.equal(before, scene:tree())
    assert.equal("", (host.run("grep -rl SECRET %s/history", scene.state)))
  end)

  it("restores a file that only a later sandbox denies", function()
    local scene <close> = support.scene("mkdir keys; echo 0 | tee keys/a b.pem")
    local before = scene:tree()
    scene:run { "rm -r keys b.pem" }
    assert(scene:open({ paths = { deny = { "**/keys", "**/*.pem" } } }):checkpoint())
    scene:undo()
    assert.equal(before, scene:tree())
    scene:undo("--redo")
    assert.equal("", scene:names())
  end)

  it("writes through no link, whether a sandbox or the user has put it in the way", function()
    local scene <close> = support.scene("mkdir d e ../outside; echo 0 | tee d/x e/x > f")
    local outside = scene.dir / "outside"
    scene:run { ("rm -r d e f; ln -s %s d; ln -s %s/f f"):format(outside, outside) }
    scene:host("ln -s ../outside e")
    scene:undo()
    assert.same({}, host.list(outside))
    assert.equal(
      "0\n0\n0\n",
      scene:host("test ! -L d -a ! -L f -a -L e; cat d/x f e.before-undo/x")
    )
  end)

  it("leaves out large ignored trees, names them, and keeps small ones", function()
    local scene <close> = support.scene [[
      printf '\357\273\277/out/\r\ncache\r\n' > .gitignore
      mkdir -p out cache node_modules/x src/out
      (cd out; seq 1100 | xargs touch); (cd src/out; seq 1100 | xargs touch); echo 0 > cache/a
      truncate -s 17M node_modules/x/big ]]
    scene:run { "echo src >> .gitignore", "rm -r out cache src; mv node_modules moved" }
    assert.same({ "too large for undo to cover: node_modules, out" }, scene.notices)
    assert.same({ "out" }, scene:undo().not_restored)
    assert.equal(".gitignore cache node_modules src", scene:names())
    assert.equal("1100\nbig\n", scene:host("ls src/out | wc -l; ls node_modules/x"))
  end)

  it("covers what fits of a workspace that is too large, and removes nothing else", function()
    local scene <close> = support.scene [[
      echo 0 > a; mkdir -p x/y/z; touch x/{1..30} x/y/z/kept; head -c 2000000 /dev/zero > huge ]]
    support.with_limits(
      { entries = 20, workspace_bytes = 500000 },
      function() scene:run { "rm a; mv huge renamed" } end
    )
    assert.same({ "too large for undo to cover: huge, x/y" }, scene.notices)
    scene:undo()
    assert.equal("a huge x", scene:names())
    assert.equal("", scene:read("x/y/z/kept"))
  end)

  it("covers the user's new work in a workspace that filled its limit earlier", function()
    local scene <close> = support.scene("mkdir old; touch old/{1..30}; seq 200 > full")
    support.with_limits({ entries = 20, workspace_bytes = 700 }, function()
      assert(scene:open():checkpoint())
      scene:host("mkdir new; seq 100 > new/work")
      scene:open()
      scene:run { "rm -r new" }
    end)
    scene:undo()
    assert.equal("100\n", scene:host("wc -l < new/work"))
  end)

  it(
    "keeps its history from other users and from the sandbox, even inside the workspace",
    function()
      local scene <close> = support.scene("echo 0 > a")
      scene:open { state_dir = scene.workspace .. "/state" }
      local run = scene:run { "rm -rf a state/*; ls state/history" }
      assert.matches("Permission denied", agents.results(run)[1])
      assert.equal("", scene:host("find state/history -perm /077"))
      scene:undo("--state-dir workspace/state")
      assert.equal("0\n", scene:read("a"))
    end
  )
end)

describe("undo in a repository", function()
  it("takes back commits, though the user's editor has refreshed the index", function()
    local scene <close> = support.scene(PROJECT)
    local before = scene:host("git status --short; git log --oneline --all")
    scene:run { ("echo x > run; %s checkout -qb other; %s commit -qam two"):format(GIT, GIT) }
    scene:host("touch run; git status; git log --oneline | grep two")
    scene:undo()
    assert.equal(before, scene:host("git status --short; git log --oneline --all; git fsck"))
  end)

  it("takes back the commits of one run after another, also after a redo", function()
    local scene <close> = support.scene(PROJECT)
    local before = scene:tree()
    for i = 1, 2 do
      scene:run { ("echo %d > run; %s commit -qam more"):format(i, GIT) }
    end
    for _, flags in ipairs { "", "--redo", "", "" } do
      assert.same({}, scene:undo(flags).spared)
    end
    assert.equal(before, scene:tree())
  end)

  it("leaves the commits that the user has built on", function()
    local scene <close> = support.scene(PROJECT)
    scene:run { ("echo x > run; %s commit -qam two"):format(GIT) }
    scene:host(GIT .. "commit -q --allow-empty -m three")
    assert.same({ ".git" }, scene:undo().spared)
    assert.equal("three\ntwo\none\n", scene:host("git log --format=%s; git fsck"))
    assert.equal("#!/bin/sh\n", scene:read("run"))
  end)

  it("does not bring back a hook or a setting that a job had planted", function()
    local scene <close> = support.scene()
    local box = scene:open()
    files.sh(box, GIT .. "init -q inner")
    assert(box:spawn("sleep 600"))
    -- As the job could, in the moment before git's protection looks.
    scene:host("cd inner; echo planted > .git/hooks/pre-commit; git config core.fsmonitor planted")
    local id = assert(box:checkpoint())
    files.sh(box, "rm -rf inner")
    local _, restored = assert(box:rollback(id, { all = true }))
    assert.equal(2, #restored.disabled)
    assert.equal(
      "inner/.git/config.disabled\ninner/.git/hooks/pre-commit.disabled\n",
      scene:host("grep -rl planted inner | sort")
    )
  end)

  it("brings back the user's link in a git directory, and none that a job had planted", function()
    local scene <close> = support.scene()
    local box = scene:open()
    files.sh(box, GIT .. "init -q inner")
    scene:host("ln -s HEAD inner/.git/own")
    assert(box:checkpoint())
    assert(box:spawn("sleep 600"))
    scene:host("ln -s ../../../outside inner/.git/planted")
    local id = assert(box:checkpoint())
    files.sh(box, "rm -rf inner")
    assert(box:rollback(id, { all = true }))
    assert.equal("inner/.git/own\n", scene:host("find inner -type l"))
  end)

  it("does not make a repository around a planted configuration", function()
    local scene <close> = support.scene()
    local box = scene:open()
    files.sh(box, "mkdir -p bare/objects bare/refs; echo 'ref: refs/heads/a' > bare/HEAD")
    local id = assert(box:checkpoint())
    files.sh(box, "rm bare/HEAD")
    scene:host("printf '[core]\\npager = planted\\n' > bare/config") -- in what is now no repository
    assert(box:rollback(id))
    assert.equal("HEAD\nconfig.disabled\nobjects\nrefs\n", scene:host("LC_ALL=C ls bare"))
  end)
end)

describe("agent:rewind on a host workspace", function()
  it("goes back step by step, whatever changed the files", function()
    local scene <close> = support.scene("echo 0 > a")
    local function direct()
      host.write(scene.workspace .. "/b", "tool")
      return "ok"
    end
    scene:run({
      "echo 1 > a",
      agents.calls("direct", {}),
      agents.calls("write_file", { file_path = "c", content = "3" }),
      "chmod 700 a",
    }, { tools = { { name = "direct", run = direct } } })
    local function state() return (scene:host("stat -c %a a; cat *"):gsub("\n", " ")) end
    assert.equal("700 1 tool3", state())
    for step, expected in ipairs { "644 1 tool3", "644 1 tool", "644 1 ", "644 0 " } do
      assert(scene.agent:rewind("t", 4 - step))
      assert.equal(expected, state())
    end
  end)

  it("spares what the user changed while an approval waited", function()
    local scene <close> = support.scene()
    local approval = require "sandbox.middleware.approval" { tools = { execute = true } }
    local agent = agents.agent(
      { agents.calls("execute", { command = "touch agent" }) },
      { backend = scene:open(), middleware = { approval } }
    )
    local function approve()
      scene:host("touch user")
      return { type = "approve" }
    end
    assert(agent:run("go", { thread = "t", on_approval = approve }))
    assert.equal("agent user", scene:names())
    assert(agent:rewind("t", 0))
    assert.equal("user", scene:names())
  end)

  it("takes back a subagent's work, and spares what the user changed while that thought", function()
    local scene <close> = support.scene()
    local steps = { agents.calls("task", { prompt = "do" }), scene:user "touch user", "touch sub" }
    table.insert(steps, { content = "report" })
    table.insert(steps, "touch main")
    scene:run(steps, { subagents = true })
    assert.equal("main sub user", scene:names())
    assert.equal(1, #scene:undo("--list").runs)
    assert(scene.agent:rewind("t", 1))
    assert.equal("sub user", scene:names())
    assert(scene.agent:rewind("t", 0))
    assert.equal("user", scene:names())
  end)

  it("refuses, changing nothing, if a run took no checkpoints", function()
    local scene <close> = support.scene()
    scene:run({ "touch a" }, { rewind = false })
    assert.equal("unsupported", files.code(scene.agent:rewind("t", 0)))
    assert.equal("a", scene:names())
  end)

  it("puts back what a job has deleted between calls, and names what else changed", function()
    local scene <close> = support.scene("echo 0 | tee a > b")
    local job = "until [ -e /tmp/g ]; do sleep 0.01; done; rm a; echo 1 > b; touch /tmp/ok"
    scene:run {
      ("(%s) > /dev/null 2>&1 &"):format(job),
      function() files.sh(scene.box, "touch /tmp/g; until [ -e /tmp/ok ]; do sleep 0.01; done") end,
    }
    local _, restored = assert(scene.agent:rewind("t", 0))
    assert.equal("0\n1\n", scene:host("cat a b"))
    assert.same({ scene.box.cwd .. "/b" }, restored.spared)
  end)
end)

describe("chat", function()
  it("shows a turn's changes with /diff, and takes them back with /undo", function()
    local scene <close> = support.scene("echo old > a")
    host.write(scene.dir / "replay.jsonl", cli.replay { "echo new > a", { content = "done" } })
    local line = "printf 'go\\n/diff\\n/undo\\n/diff\\n' | "
      .. "sandbox chat --auto-approve --workspace workspace --model replay:replay.jsonl"
    local ran = cli.run(scene.dir, line)
    cli.has(ran.err, "| -old\n  | +new\n")
    cli.has(ran.err, "nothing has changed")
    assert.equal("old\n", scene:read("a"))
  end)
end)
