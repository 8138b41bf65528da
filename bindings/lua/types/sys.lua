---@meta coord.sys
-- The C module `coord.sys`. A failure returns nil, a message and the errno, as `io.open` does.

---@class coord.FileFacts
---@field kind "file"|"folder"|"other"
---@field mode integer its permissions
---@field identity string the same for every name of one file
---@field executable? boolean of a path
---@field terminal? boolean of a descriptor

---@class coord.SysModule
---@field realpath fun(path: string): string?, string?
---@field mkdir fun(path: string, mode: integer?): boolean?, string?, integer?
---@field chmod fun(path: string, mode: integer): boolean?, string?
---@field stat fun(file: string|integer): coord.FileFacts?, string?, integer?
---@field can_open fun(path: string): boolean for reading and writing; it is not opened
---@field list fun(folder: string): string[]?, string?
---@field link fun(from: string, to: string): boolean?, string?, integer? never replaces `to`
---@field close fun(descriptor: integer): boolean?, string?
---@field read fun(descriptor: integer): string?, string? "" if nothing is there yet, nil at the end
---@field sync fun(descriptor: integer): boolean?, string?
---@field lock_folder fun(descriptor: integer): boolean false if it is held from this host
---@field lock_file fun(descriptor: integer): boolean false if it is held, from whichever host
---@field is_locked fun(descriptor: integer): boolean by `lock_file`; asking takes no lock
---@field claim fun(name: string): integer?, string? holds a name on this host until it is closed
---@field listen fun(descriptor: integer): boolean?, string? on a socket from `claim`
---@field accept fun(descriptor: integer): integer?, integer|string from this user only, and its pid
---@field bind fun(port: integer): integer?, string?
---@field connect fun(port: integer, host: string?): integer?, string? does not wait
---@field route fun(host: string): string?, string? the addresses of both ends
---@field interface fun(address: string): string? the one that has this address
---@field connected fun(descriptor: integer): boolean
---@field identity fun(): integer, integer, string the pid, the user and the host's name
---@field cpus fun(): integer those that this process may use
---@field time fun(): number the wall clock
---@field pause fun(seconds: number) blocks the whole process, for less than a second
---@field page_size fun(): integer
---@field raise_file_limit fun()
---@field signal_name fun(number: integer): string
---@field survive_writes fun() a closed pipe or a full file is an error from now on, not a signal
---@field catch_signals fun(of_terminal: boolean?): integer?, string? a pipe with a byte per signal
---@field setenv fun(name: string, value: string)
---@field defer_stop fun() the parent's SIGTERM no longer ends the process
---@field spawn fun(input: string?, ...: string): integer?, integer|string its pid and output
---@field reap fun(pid: integer, if_ended: boolean?): integer?, string? its exit status
---@field kill fun(pid: integer, number: integer, thread: integer?): boolean?, string?
---@field poll fun(descriptors: integer[], seconds: number): integer? the first that can be read
---@field terminal_size fun(): integer?, integer? the columns and rows of standard output
---@field take_keys fun(): string?, string? turns echo and line input off; returns the old modes
---@field release_keys fun(modes: string): boolean?, string?
---@field in_background fun(): boolean standard input is a terminal that another job has
---@field suspend fun() stops this process as Ctrl-Z does, until it is continued
---@field gpu_memory fun(): table<integer, integer>? bytes by pid; nil without NVML
---@field fnmatch fun(glob: string, name: string): boolean a backslash is an ordinary character
---@field wcwidth fun(code_point: integer): integer its cells on a terminal, or 1 if unknown
---@field to_utf8 fun(bytes: string, encoding: string): string by iconv; drops invalid sequences
---@field on_hook fun(hook: fun(place: string, instructions: integer): any) its result is raised
---@field hook fun(thread: thread, instructions: integer) 0 removes it
---@field frames fun(thread: thread): coord.Frame[] those of the user's code, innermost first
---@field stack_pipe fun(): integer?, string? one to read, for `ask_for_stacks`
local sys = {}

---Has `write` called when this process is asked for its stacks, if it is a real Lua worker.
---@param worker string
---@param write fun(pipe: integer, thread: thread, running: boolean)
function sys.answer_for_stacks(worker, write) end

---Signals a Lua worker's process, unless that would make a call of it fail.
---@param pid integer
---@param pipe integer
---@param runs boolean its state is R
---@return boolean asked
function sys.ask_for_stacks(pid, pipe, runs) end

---The descriptor never blocks.
---@param path string
---@param mode "read"|"create"|"append"|"stream"
---@param permissions? integer
---@return integer? descriptor
---@return string? failure
---@return integer? errno
function sys.open(path, mode, permissions) end

---Writes what fits without waiting.
---@param descriptor integer
---@param data string
---@param written? integer the number of bytes to skip
---@param may_block? boolean the descriptor is blocking, because other processes share it
---@return integer? written in all
---@return string? failure
---@return integer? written_before_failure
function sys.write(descriptor, data, written, may_block) end

---As coroutine.resume, but memory may grow by `room` bytes at most.
---@param room integer
---@param thread thread
---@return integer room what is left of it
---@return boolean out_of_memory the coroutine has ended with a memory error
---@return boolean resumed
---@return any ...
function sys.resume_within(room, thread, ...) end

---As `os.execute`, but signals are caught meanwhile.
---@param command? string
---@return boolean? succeeded
---@return ("exit"|"signal")? how
---@return integer? number
function sys.execute(command) end

return sys
