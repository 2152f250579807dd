local guard = require "sandbox.middleware.guard"
local support = require "spec.guard.support"

local judging, expect = support.judging, support.expect

describe("the guard's rules", function()
  it("decide by the first match, and the strictest verdict wins", function()
    local judge = judging {
      default = "ask",
      rules = {
        { mode = "deny", command = "git push", flags = { "-f", "--force" }, reason = "no force" },
        { mode = "allow", command = { "git", "echo" } },
        { mode = "deny", command = "git" },
      },
    }
    expect("allow", judge, { "git push origin main", "git commit -m push -f", "git push -- -f" })
    expect("deny", judge, { "git -C dir push -uf", "git push origin --forc", "ls; git push -f" })
    expect("ask", judge, { "git push $options", 'git "$verb" -f', "echo | ls" })
    assert.same({ "deny", "nothing was run: `git push -f`: no force" }, { judge("a; git push -f") })
  end)

  it("allow only what is written, and nothing that comes with it", function()
    local judge = judging {
      default = "ask",
      rules = {
        { mode = "allow", command = { "echo", "git status", "sh" } },
        { mode = "allow", command = "rm", flags = { "-r", "-f" }, operands = "build/*" },
        { mode = "allow", redirect = "/tmp/*", variable = "CI" },
      },
    }
    local allowed = [==[
      echo "$a" $(echo b) 2>&1 >/dev/null </etc/hosts
      CI=1 git status -s > /tmp/log
      for f in a b; do echo $f $((1 + 2)); done
      rm -rf ./build/a build/*.o
      sh -c 'echo a'
    ]==]
    local asked = [==[
      ./echo
      sudo echo
      git -c core.pager=a status
      PATH=. echo
      PATH=.; echo
      for PATH in .; do echo; done
      http_proxy=a git status
      echo > x
      echo >& x
      echo > /tmp/../etc/x
      echo > "/tmp/$a"
      echo < /dev/tcp/example.org/80
      echo $((a))
      echo ${!a}
      echo ${a[b]}
      [[ a -eq 1 ]]
      rm -rv build/a
      rm build/a src
      rm build/../src
      rm build/$a
    ]==]
    expect("allow", judge, allowed)
    expect("ask", judge, asked)
  end)

  it("can test a command with a function", function()
    local seen
    local function when(words)
      seen = words
      return words[2] == "prod"
    end
    local judge = judging { rules = { { mode = "deny", command = "*", when = when } } }
    assert.equal("allow", judge('deploy "$a" b'))
    assert.same({ "deploy", false, "b" }, seen)
    assert.equal("deny", (judge("deploy prod")))
  end)

  it("are checked when the guard is made", function()
    for message, rule in pairs {
      ["needs a command"] = { mode = "deny" },
      ["one of allow, ask, deny"] = { mode = "block", command = "a" },
      ["more than one"] = { mode = "deny", command = "*a*" },
      ["needs a %-"] = { mode = "deny", command = "a", flags = "f" },
    } do
      assert.error_matches(function() guard { rules = { rule } } end, message)
    end
  end)
end)

describe("the built-in rules", function()
  local judge = judging()

  it("deny what would wreck a machine", function()
    local lines = [==[
      rm -rf /
      sudo rm -r -f --no-preserve-root //
      rm /usr/ --recursive
      rm -fR /*
      rm -rf ~/
      rm -rf /tmp/../{etc,x}
      find / -delete
      chmod -R 777 /
      mkfs.ext4 /dev/sda1
      dd if=/dev/zero of=/dev/nvme0n1
      cat a > /dev/sda
      reboot
    ]==]
    expect("deny", judge, lines)
  end)

  it("ask about what would lose work", function()
    local lines = [==[
      rm -rf .
      rm -rf ./*
      rm -rf .git
      rm -rf sub/.git/
      rm -rf "$dir/"
      rm -rf $HOME
      find . -exec rm -rf {} +
      git reset --hard HEAD~3
      git clean -fdx
      git checkout -- .
      git push --force
      git push origin +main
      kill -9 -1
      :(){ :|:& };:
    ]==]
    expect("ask", judge, lines)
  end)

  it("leave ordinary work alone", function()
    local lines = [==[
      rm -rf build/* node_modules /tmp/x {dist,out} *.egg-info "$tmp/cache"
      rm -f *.o "$file" $files *
      find . -name '*.pyc' -delete
      find . -name __pycache__ -type d -exec rm -rf {} +
      find "$dir" -type f | xargs grep -l x | xargs rm
      git add -A && git commit -m "$(cat <<'E'¶Fix it (don't ask)¶E¶)" && git push -u origin "$b"
      git checkout -b fix && git reset HEAD~1 && git clean -nfd
      source .venv/bin/activate && PYTHONPATH=. timeout 60 python -m pytest -q 2>&1 | tail -20
      python3 - <<'E' > "$out"¶print("rm -rf /")¶E
      bash scripts/build.sh --release; sh -c 'cd a && make'; bash --version
      i=0; while [ $i -lt 3 ]; do i=$((i + 1)); done; [[ $a =~ ^(b|c)+$ ]]
      chmod -R u+w vendor; dd if=/dev/zero of=blob bs=1M count=1; kill -1 42
      awk '{ print $1 }' a | sort | uniq -c; env | grep PATH; nohup ./server >log 2>&1 &
    ]==]
    expect("allow", judge, lines)
  end)

  it("yield to the operator's, never loosen the default, and can be left out", function()
    local line = "git push -f"
    assert.equal("allow", judging { rules = { { mode = "allow", command = "git" } } }(line))
    assert.equal("deny", (judging { default = "deny" }(line)))
    assert.equal("allow", judging { builtin = false }(line))
  end)
end)
