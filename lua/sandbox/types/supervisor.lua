---@meta sandbox.supervisor
-- Internal: what the program sandbox-supervisor gives its script. A host path is absolute, and no
-- link in it is followed.

---@class sandbox.supervisor
local native = {}

---Where a name in a call leads, as the sandbox sees it.
---@class sandbox.supervisor.Location
---@field path string
---@field mount integer That of the directory which holds it.
---@field covered boolean It has a mount of its own.
---@field type? "file"|"directory"|"link"|"other"

---A system call that a read-only mount would refuse. It must be answered before the next `await`,
---with `pass`, `answer`, `perform` or `serve`.
---@class sandbox.supervisor.Call
---@field operation string As `push_call` in csrc/programs/supervisor/listener.c names them.
---@field text? string What a new symbolic link would hold.
---@field [integer] sandbox.supervisor.Location One, or two for "rename" and "link".

---Sends the guest its seccomp filter.
---@param calls? "renames"|"writes"|"reads"
function native.offer(calls) end

---Has `await` itself rename the directories of an overlay.
---@param mount? integer
function native.move_within(mount) end

---Waits for the guest, and enters its user namespace.
---@return true? has_guest Nil if it never started.
---@return boolean? is_listening
function native.attach() end

---@param descriptors integer[]
---@param seconds number
---@param served table<string, true> The last names of the paths whose plain reads are wanted.
---@return integer|sandbox.supervisor.Call|nil event A readable descriptor, or a call.
function native.await(descriptors, seconds, served) end

---Leaves the call to the kernel.
function native.pass() end

---@param outcome "done"|"refused"|"missing"|"exists"|"unsupported"|"apart"
function native.answer(outcome) end

---Does what the call asks, on these host paths.
---@param path string
---@param second? string
---@return boolean succeeded
function native.perform(path, second) end

---Answers an open with a file in memory.
---@param bytes string
---@param modified? integer
function native.serve(bytes, modified) end

---@param target string Inside.
---@return integer? mount The one whose top is there.
function native.mount_at(target) end

---@return boolean busy Whether any process of a command's is alive.
function native.is_busy() end

---From now on, a call that could create one of these names sets its time, as `now` gives it.
---@param times? table<string, number> By last name, in lower case. "" is for a call that could
---create any.
function native.expect(times) end

---@param paths? table<string, boolean> Gets each path that a call may change, with whether that
---goes for all below it. "" is for a call that could change any.
function native.note_writes(paths) end

---@return integer? time Since which no call that writes has been under way, as `birth` gives it.
function native.quiet_since() end

---@param path string
---@return string? type
---@return string? version It changes with the file.
---@return integer? modified In nanoseconds.
---@return integer? names How many hard links it has.
function native.stat(path) end

---@param path string
---@param limit integer
---@return string? bytes For a link, its text.
function native.read(path, limit) end

---@param path string
---@return integer? birth In nanoseconds, if its file system keeps that.
function native.birth(path) end

---@param path string
---@param no_files? boolean Plain files may be left out.
---@return string[] names
function native.list(path, no_files) end

---Puts a new file there in one step.
---@param path string
---@param bytes string
---@param modified? integer
---@return boolean
function native.replace(path, bytes, modified) end

---@param path string
---@param bytes string
---@return boolean
function native.overwrite(path, bytes) end

---@param path string
---@param name string Another in the same directory.
---@return boolean
function native.rename(path, name) end

---@param path string
---@return boolean
function native.remove(path) end

---@param bytes string
---@param size integer 20 for SHA-1, 32 for SHA-256.
---@return string
function native.digest(bytes, size) end

---@param directory string
---@param only string A glob, as csrc/common/watcher.h has them.
---@param skip? string
---@param max_watches integer
---@param max_entries integer
---@return fun(): table<string, string>|false|nil, string? changes Since its last call, or why not.
function native.watch(directory, only, skip, max_watches, max_entries) end

---@param name string
---@return integer descriptor
function native.listen(name) end

---@param descriptor integer
---@return integer? descriptor
function native.accept(descriptor) end

---@param descriptor integer
---@return string? bytes
function native.receive(descriptor) end

---@param descriptor integer
---@param bytes string
---@return boolean
function native.send(descriptor, bytes) end

---@param descriptor integer
function native.close(descriptor) end

---@return number seconds
function native.now() end

return native
