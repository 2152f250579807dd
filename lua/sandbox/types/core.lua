---@meta sandbox.core
-- Internal: the C module, as Lua sees it.

---@class sandbox.core
---@field directory string Where the C modules and the helper programs are installed.
---@field error_metatable table
---@field codec sandbox.Codec
---@field protocol table<string, integer> The constants of csrc/common/frame.h.
local core = {}

---@class sandbox.core.Status
---@field is_dir boolean
---@field inode integer
---@field uid integer
---@field mode integer
---@field size integer
---@field modified_at number

---@return number seconds Monotonic.
function core.now() end

---@return number seconds Since 1970, with a fraction.
function core.time() end

---@return integer
function core.uid() end

---@return integer
function core.pid() end

---@return string id Sixteen random hex digits.
function core.random_id() end

---@param path string
---@return string?, sandbox.Error?
function core.realpath(path) end

---@param path string
---@return string? target Nil if the path is no link.
function core.readlink(path) end

---Whether a path is absolute and normalised, and passes no link as far as it exists. False when
---that cannot be told.
---@param path string
---@return boolean
function core.is_direct(path) end

---The items whose `field` is at or above a path, as `path.below` has it, in their order.
---@generic T: table
---@param list T[]
---@param field string
---@param path string
---@return T[]
function core.above(list, field, path) end

---@param path string
---@return sandbox.core.Status?, sandbox.Error?
function core.stat(path) end

---Makes a directory private to the user. One that exists is left as it is.
---@param path string
---@return true?, sandbox.Error?
function core.mkdir(path) end

---@param path string
---@param only_links? boolean Leaves out what is known not to be a symbolic link.
---@return string[]? names, sandbox.Error?
function core.list(path, only_links) end

---What the build has compiled the file's present text to.
---@param directory string The core's.
---@param file string
---@return string?
function core.bytecode(directory, file) end

---Gives a file another name.
---@param from string
---@param to string
---@return true?, sandbox.Error?
function core.link(from, to) end

---@param path string
---@return integer? names How many the file has.
function core.link_count(path) end

---Swaps two files or directories in one step.
---@param a string
---@param b string
---@return true?, sandbox.Error?
function core.exchange(a, b) end

---Replaces each invalid byte and NUL with U+FFFD.
---@param bytes string
---@return string
function core.repair(bytes) end

---Converts text between two of iconv's encodings. "UTF-16LE" and "UTF-16BE" keep a BOM as U+FEFF.
---@param bytes string
---@param from string
---@param to? string "UTF-8" by default.
---@return string?, sandbox.Error? `not_text` names the first byte that cannot be converted.
function core.convert(bytes, from, to) end

---The length of `bytes`, less the start of a character that its end cuts short.
---@param bytes string
---@return integer
function core.whole_prefix(bytes) end

---@param bytes string
---@return string
function core.base64(bytes) end

---Takes either alphabet, with or without padding and line breaks.
---@param text string
---@return string? bytes Nil if it is not base64.
function core.unbase64(text) end

---@class sandbox.core.Loop
---@field poll fun(self, seconds: number, into: integer[]): integer Fills in pairs: fd, events.
---@field fileno fun(self): integer
---@field ring fun(self) Makes `fileno` readable.

---@return sandbox.core.Loop?, sandbox.Error?
function core.loop() end

---@class sandbox.core.Descriptor
---@field fileno fun(self): integer It is -1 once closed.
---@field watch fun(self, loop: sandbox.core.Loop, events: integer): true?, sandbox.Error?
---@field read fun(self): string? Empty if nothing has come yet, nil at the end.
---@field ring fun(self) Makes a bell readable.
---@field send fun(self, bytes: string, ...: sandbox.core.Descriptor): boolean A few, to a socket.
---@field receive fun(self, size: integer): string?, ... A few bytes, and the descriptors with them.
---@field is_drained fun(self): boolean Whether nothing waits to be read.
---@field write_at fun(self, offset: integer, bytes: string): boolean A few, to a file.
---@field close_apart fun(self) Closes it on a thread, where that may take long.
---@field shutdown fun(self) Ends a socket's sending side.
---@field close fun(self)

---@return sandbox.core.Descriptor? ours Never blocks.
---@return any theirs Or the error.
function core.socketpair() end

---An eventfd, for a worker thread to ring.
---@return sandbox.core.Descriptor?, sandbox.Error?
function core.bell() end

---A copy of a descriptor that a library owns, to wait on.
---@param fd integer
---@return sandbox.core.Descriptor?, sandbox.Error?
function core.duplicate(fd) end

---@param content string
---@return sandbox.core.Descriptor?, sandbox.Error?
function core.memory_file(content) end

---Holds on to a file or directory, refusing any symlink on the way.
---@param path string
---@return sandbox.core.Descriptor?, sandbox.Error?
function core.open_place(path) end

---@param directory string
---@param name string Of a Unix socket in it.
---@return sandbox.core.Descriptor?, sandbox.Error?
function core.connect(directory, name) end

---Takes a file's lock until the descriptor closes. An exclusive one makes the file.
---@param path string
---@param shared? boolean
---@return sandbox.core.Descriptor|false|nil lock False if someone else has it.
---@return sandbox.Error?
function core.try_lock(path, shared) end

---@return string[] variables The host's, each as "NAME=value".
function core.environment() end

---Starts a program in a session of its own.
---@param arguments string[] The first is an absolute path.
---@param descriptors sandbox.core.Descriptor[] They become 0, 1, 2 and so on.
---@param variables? string[] Its whole environment; none by default.
---@return sandbox.core.Descriptor? process Readable once it has ended.
---@return any pid Or the error.
function core.spawn(arguments, descriptors, variables) end

---@param process sandbox.core.Descriptor
---@return boolean ended
function core.reap(process) end

---Continues a process that a signal has stopped, and its children.
---@param helper sandbox.core.Descriptor From `spawn`, or a connection to such a one's socket.
function core.thaw(helper) end

---What it and its living children have used.
---@param helper sandbox.core.Descriptor As for `thaw`.
---@return integer? nanoseconds Nil if /proc cannot be read.
function core.cpu_time(helper) end

---Kills it and its children.
---@param helper sandbox.core.Descriptor As for `thaw`.
function core.kill(helper) end

---Blocks until the process ends or the deadline comes, and closes its descriptor. One that still
---runs when that is closed, in any way, is left to a thread to reap.
---@param process sandbox.core.Descriptor
---@param deadline number
function core.abandon(process, deadline) end

---@param is_supervised? any Whether the supervisor takes chmod, and so judges the setgid bit.
---@return string
function core.seccomp_program(is_supervised) end

---@class sandbox.core.Watcher
---@field is_busy fun(self): boolean Or closed.
---@field is_at fun(self, mark: integer): boolean
---@field refresh fun(self) Rings the bell if it had to become busy.
---@field finish fun(self, mark: integer, name: string): integer?, any, table The present mark,
---whether `mark` is remembered (or the error), and a table for `read`.
---@field read fun(self, mark: integer, into: table): boolean Whether there is more.
---@field close fun(self)

---@param directory string
---@param bell integer
---@param only string[]
---@param skip string[]
---@param max_watches integer
---@param max_entries integer
---@return sandbox.core.Watcher?, sandbox.Error?
function core.watcher(directory, bell, only, skip, max_watches, max_entries) end

---The sum of a number for each path, which changes when its file is made, written, replaced or
---removed. A directory's entries count if its path ends in a slash.
---@param paths string[]
---@return integer? stamp Nil if one has changed so lately that the next change could be missed.
function core.stamp(paths) end

---@class sandbox.core.Window
---@field write fun(self, bytes: string)
---@field skip fun(self, size: integer) Counts bytes that were left out beforehand.
---@field total fun(self): integer
---@field text fun(self): string Everything, or the head and the tail around a marker.
---@field close fun(self)

---Keeps the head and the tail of a stream.
---@param limit integer
---@return sandbox.core.Window
function core.window(limit) end

---@class sandbox.core.Wire
---@field fill fun(self, socket: sandbox.core.Descriptor): boolean
---@field take fun(self, windows: table): integer|false|nil, integer, integer, string?
---@field put fun(self, type: integer, id: integer, bytes?: any, skip?: integer, size?: integer)
---@field flush fun(self, socket: sandbox.core.Descriptor): boolean
---@field receive fun(self, bytes: string) In place of `fill`.
---@field drain fun(self): string In place of `flush`: some of what is unsent.
---@field unsent fun(self): integer
---@field close fun(self)

---@return sandbox.core.Wire
function core.wire() end

return core
