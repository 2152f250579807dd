local cli = require "spec.support.cli"
local host = require "spec.support.host"
local http_server = require "spec.support.http_server"
local json = require "sandbox.json"
local model_server = require "spec.support.model_server"
local sales = dofile("examples/sales/sales.lua")

local function job(dir, settings, csv)
  local script = host.quote(cli.root .. "/examples/sales/run.lua")
  return cli.run(dir, ("%s %s %s %s"):format(settings, host.quote(host.lua), script, csv or ""))
end

describe("the sales job", function()
  it("reports the figures, and says that its model is replayed", function()
    local dir <close> = host.directory()
    local result = job(dir, "")
    assert.same({ 0, "" }, { result.code, result.err })
    cli.has(result.out, "REPLAYED")
    cli.has(result.out, "The host checked the report: total 460, mean 115, max 150\n")
    assert.same({}, cli.leftovers(dir))
  end)

  it("reports other figures for other data", function()
    local dir <close> = host.directory { csv = "date,amount\n2026-01-01,1\n2026-01-02,2.5\n1/3,-1" }
    cli.has(job(dir, "", "csv").out, "Total: 2.5\nMean: 0.83\nMax: 2.5\n")
  end)

  it("fails on a wrong report, and on none", function()
    local dir <close> = host.directory {
      wrong = cli.replay {
        "printf 'Total: 460\nMean: 116\nMax: 150' > report.md",
        { content = "." },
      },
      idle = cli.replay { { content = "Total: 460, Mean: 115, Max: 150" } },
    }
    local wrong, idle =
      job(dir, "SANDBOX_MODEL=replay:wrong"), job(dir, "SANDBOX_MODEL=replay:idle")
    assert.same({ 1, "sales: the report is wrong: the mean is 115\n" }, { wrong.code, wrong.err })
    assert.equal(1, idle.code)
    cli.has(idle.err, "report.md")
  end)

  it("calls the model's service when a key is set", function()
    local responses = {}
    for line in io.lines("examples/sales/replay.jsonl") do
      local reply = json.decode(line)
      local call = (reply.tool_calls or {})[1]
      local wire = call and { name = call.name, arguments = json.encode(call.args) }
      local calls = call and { { index = 0, id = "c" .. #responses, ["function"] = wire } }
      local chunk = model_server.chunk({ content = reply.content, tool_calls = calls }, "stop")
      table.insert(responses, model_server.stream { chunk, "[DONE]" })
    end
    local server <close> = http_server.start(responses)
    local dir <close> = host.directory()
    local result = job(dir, "OPENAI_API_KEY=k OPENAI_BASE_URL=" .. server.url)
    cli.has(result.out, "total 460, mean 115, max 150")
    assert.not_matches("REPLAYED", result.out)
    cli.has(server:requests()[4].body, "Total: 460")
  end)
end)

describe("the sales job's host", function()
  local function read(bytes)
    local dir <close> = host.directory { csv = bytes }
    local rows, err = sales.read(dir / "csv")
    return rows and sales.to_csv(rows) or err
  end

  for name, bytes in pairs {
    ["a BOM, CRLF and blank lines"] = "\u{FEFF}date,amount\r\n\r\n1/2,1234.5\r\n,\r\n",
    ["a title, semicolons and decimal commas"] = "Sales\nDate; Amount\n1/2; 1.234,5 €\n",
    ["quotes and other columns"] = 'note,amount,date\n"a ""b""\nc","$1,234.5",1/2',
    ["UTF-16 with tabs"] = "\xFF\xFE" .. ("date\tamount\n1/2\t1234.5\n"):gsub(".", "%0\0"),
    ["Windows-1252"] = "date;amount\r1/2;1\xA0234,5 \x80\r",
  } do
    it("reads " .. name, function() assert.equal("date,amount\n1/2,1234.5\n", read(bytes)) end)
  end

  it(
    "reads a spreadsheet's exponents and negatives",
    function()
      assert.equal("date,amount\n1/2,1.2E+03\n1/3,-5\n", read "date;amount\n1/2;1,2E+03\n1/3;(5)")
    end
  )

  for rows, message in pairs {
    ['1/2,"1,234"'] = 'line 2: "1,234" could be thousands or decimals',
    ["1/2,1.234"] = 'line 2: "1.234" could be thousands or decimals',
    ["1/2,1,234"] = "line 2: more cells than the header",
    ["1/2,1\n\nTotal,1"] = 'line 4: "Total" is not a date',
    ["1/2,$1\n1/3,€2"] = "line 3: € here but $ above",
    ["1/2,"] = 'line 2: the amount "" is not a number',
    ["1/2,0x10"] = "is not a number",
    ["1/2,1.2.3"] = "is not a number",
    ["1/2,99999999999999999999"] = "is over 10^12",
    ['1/2,"1'] = "line 2: a quoted cell is not closed",
    [""] = "there are no rows",
  } do
    it(("refuses %q"):format(rows), function() cli.has(read("date,amount\n" .. rows), message) end)
  end

  it("wants each figure, and every mention of it right", function()
    local rows = { { amount = "1" }, { amount = "1" }, { amount = "2" } }
    local right = "**Total:** 4\n- Mean: 1.33\nMax: 2.00\n"
    assert.equal("total 4, mean 1.33, max 2.00", sales.check(right, rows))
    assert.same({ nil, "the report gives no mean" }, { sales.check("Total: 4", rows) })
    assert.same(
      { nil, "the report is wrong: the max is 2" },
      { sales.check(right .. "Max: 3", rows) }
    )
  end)
end)
