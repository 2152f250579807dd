-- busted's plain report, closed by one line of totals.
return function(options)
  local busted = require "busted"
  local handler = require "busted.outputHandlers.plainTerminal"(options)
  busted.subscribe({ "exit" }, function()
    local failed = handler.failuresCount + handler.errorsCount
    local skipped = handler.pendingsCount > 0 and (", %d skipped"):format(handler.pendingsCount)
    print(("%d passed, %d failed%s"):format(handler.successesCount, failed, skipped or ""))
    return nil, true
  end)
  return handler
end
