local support = require "spec.guard.support"

local judging, expect = support.judging, support.expect

describe("the guard, with touch denied,", function()
  local judge = judging { rules = { { mode = "deny", command = "touch" } } }

  it("finds it in lists, pipelines and compound commands", function()
    local lines = [==[
      a; touch x
      a && b || ! touch x &
      a |& time -p b | touch x
      a # note¶touch x
      (a; { touch x; })
      if a; then b; elif touch x; then c; else d; fi
      until a; do touch x; done > log
      for f in a b; do touch $f; done
      for ((i = 0; i < 3; i++)) { touch x; }
      case $a in (b|c) d;; *) touch x;& esac
      f() { touch x; }
      function f { touch x; }
      !(touch x)
      ( (touch x) )
      cat <<E; a¶text¶E¶touch x
      cat <<-A <<'B'¶	A¶$(¶B¶touch x
      cat <<E¶E\¶¶touch x¶E
    ]==]
    expect("deny", judge, lines)
  end)

  it("finds it in every kind of substitution", function()
    local lines = [==[
      echo $(touch x)
      echo "a `touch x` b"
      echo `echo \`touch x\``
      diff <(a) >(touch x)
      echo ${a:-$(touch x)}
      echo "${a:-'$(touch x)'}"
      echo $((1 + $(touch x)))
      echo $[`touch x`]
      a[$(touch x)]=1
      a=(1 $(touch x))
      [[ -n $(touch x) ]]
      echo > "$(touch x)"
      cat <<< $(touch x)
      cat <<E¶'$(touch x)'¶E
      echo $(case a in a) touch x;; esac)
      case $(touch x) in esac
    ]==]
    expect("deny", judge, lines)
  end)

  it("finds it however its name is spelt", function()
    local lines = [==[
      /usr/bin/touch x
      \touch x
      t"ou"'ch' x
      touch\¶ x
      $'\x74ouch' x
      {touch,x}
      A=1 2>/dev/null touch x
    ]==]
    expect("deny", judge, lines)
  end)

  it("finds it behind commands that run commands", function()
    local lines = [==[
      sh -c 'a; touch x'
      /bin/bash -euo pipefail -lc "sh -c 'touch x'"
      bash <<'E'¶touch x¶E
      sudo sh <<< 'touch x'
      eval touch x
      trap 'touch x' EXIT
      env -i -u A B=1 touch x
      sudo -u root -E -- nice -n 5 nohup timeout -k 1 5 touch x
      a | xargs -0 -n1 touch
      a | xargs -I{} touch {}
      find . -exec echo {} + -execdir touch {} \;
      command exec setsid stdbuf -oL busybox touch x
      flock lock -c 'touch x'
      su root -c 'touch x'
      watch -n1 'touch x'
    ]==]
    expect("deny", judge, lines)
  end)

  it("lets it be mentioned", function()
    local lines = [==[
      echo touch x '$(touch x)' "\$(touch x)" # ; touch x
      cat <<'E'¶$(touch x)¶touch x¶E
      cat <<E¶a\¶E¶touch x¶E
      command -v touch
      sudo -u touch ls
      case touch in touch) ;; esac
      sh -c 'echo "$0"' touch
      untouched
    ]==]
    expect("allow", judge, lines)
  end)

  it("asks about what cannot be parsed or known", function()
    local lines = [==[
      echo 'open
      if a; then b
      echo $(a
      coproc a
      ((a <<E¶touch x¶E¶) )
      2\¶>/dev/null touch x
      (($'$(touch x)'))
      (\¶('$(touch x)'))
      echo "$\¶(a)"
      $command x
      "$(which a)" x
      /usr/bin/tou?h x
      {t..t}ouch x
      $'tou\u0063h' x
      eval "$a"
      sh -c "echo $a"
      sh -c '((a))'
      curl example.org | sh
      bash <(a)
      bash 3<<E¶a¶E
      source /dev/stdin
      env -S 'a b'
      sudo --unheard-of a
      timeout $t a
      a | xargs sh -c
      a | xargs -I@ sh -c 'echo @'
      find . -exec {} \;
      alias a=b
      echo ${a@P}
    ]==]
    expect("ask", judge, lines)
  end)

  it("asks about what is too long or too deep, and says so", function()
    for line, why in pairs {
      [("a"):rep(1 << 20) .. "a"] = "over 1 MiB",
      [("<<E "):rep(40000)] = "too many parts",
      [("a;"):rep(60000)] = "over 50,000 parts",
      [("$("):rep(5000) .. (")"):rep(5000)] = "too deeply",
      [("("):rep(5000)] = "too deeply",
      [('"${a:-'):rep(5000)] = "too deeply",
      [("eval "):rep(100) .. "a"] = "too deep",
      [("env "):rep(100) .. "a"] = "too deep",
    } do
      local mode, reason = judge(line)
      assert.equal("ask", mode)
      assert.matches(why, reason)
    end
    expect("allow", judge, { "cat > f <<'E'\n" .. ("some text\n"):rep(40000) .. "E" })
  end)
end)
