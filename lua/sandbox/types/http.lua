---@meta sandbox.core.http
-- Internal: the C module over libcurl, as Lua sees it.

local http = {}

---@class sandbox.core.HttpRequest
---@field url string
---@field method string
---@field headers string[] Lines, as libcurl takes them.
---@field body? string
---@field socket? string
---@field ca_file? string
---@field direct boolean Ignore the proxy variables.
---@field connect_timeout number
---@field idle_timeout number

---A worker thread with its connections. While a job runs, only `close` may be called.
---@class sandbox.core.HttpClient
---@field send fun(self, request: sandbox.core.HttpRequest): true?, sandbox.Error? Starts a job.
---@field head fun(self): integer?, any The status and the header lines, or the error.
---@field read fun(self): string?, sandbox.Error? Empty if it started a job, nil at the end.
---@field close fun(self) Interrupts the job, and never waits.

---@param bell integer The number of the eventfd to ring after each job.
---@return sandbox.core.HttpClient?, sandbox.Error?
function http.client(bell) end

---@param text string An HTTP date.
---@return integer? seconds Unix time.
function http.parse_date(text) end

return http
