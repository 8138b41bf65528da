---@meta coord.engine
-- The C module `coord.engine`: a Lua state's attachment to a run. Failures are raised.

---@class coord.EngineModule
---@field version string
---@field error_meta table
---@field list_meta table marks a table as a list, also when it is empty
---@field operations table<string, table<string, function>> by kind, then by verb
---@field metas table<string, table> the metatables of objects, by kind
local engine = {}

---Makes this state a coordinator, or with `join` an agent. An embedded state uses the application's
---engine.
---@param options table the fields of coord_engine_options
---@return string address
---@return string token_file
function engine.host(options) end

---Attaches as a guest, or with no options as the worker that the environment names.
---@param options? { address: string, token_file: string?, timeout: number? }
function engine.connect(options) end

---Runs the workers of this process, each in a state of its own, until all have ended.
---@param ranks string with commas
function engine.share(ranks) end

function engine.close() end

---Waits until what this process has sent is delivered, for a process that exits without `close`.
function engine.linger() end

---Attaches a spare's process as a guest.
function engine.connect_spare() end

---Blocks until that process is to be a worker, and attaches it as that one.
function engine.take_over() end

---Forks. The child becomes the agent, and the parent is a guard that cleans up after it.
---@return integer? status nil in the child; in the parent, once the child has ended
function engine.guard() end

---@return string name
---@return table profile
function engine.self() end

---@return number
function engine.now() end

---Makes the state machine of a managed worker, which bindings/common/managed.h describes.
---@param manual? boolean
---@param polls boolean
---@return fun(event: string, samples?: number, batches?: number): [string, any][] step
function engine.managed(manual, polls) end

---@return boolean
function engine.stopping() end

---Like `stopping`, but counts as one of the worker's steps. After it returns true, the operation
---`stopping` says whether to stop at this step.
---@return boolean
function engine.heed() end

---Gives a sign of progress.
function engine.progress() end

---@param word string
---@param names string[]
---@return string? name the one that `word` is a misspelling of
function engine.nearest(word, names) end

---Raises unless the value can be sent.
---@param value any
function engine.check_value(value) end

---Frees a complete operation.
---@param op userdata
---@return boolean ok
---@return any ... its results, or its error
function engine.results(op) end

---Makes `next` return the tag once the operation is complete.
---@param op userdata
---@param tag integer
---@return boolean running false if it is complete already
function engine.notify(op, tag) end

---Whether a complete operation has taken an item, or is an asynchronous write that has failed.
---@param op userdata
---@return boolean
function engine.must_be_seen(op) end

---@param op userdata
function engine.cancel(op) end

---Starts one of `operations`, and does not wait.
---@param call function
---@param steady boolean a stop does not end it
---@return userdata op
---@return boolean async its option
function engine.start(call, steady, ...) end

---Sets the scheduler's function, which `operations` call when they may not block. It gets nil and
---their arguments, or the operation that they have started and its option `async`.
---@param scheduled fun(call: function, started: userdata?, ...): ...
function engine.schedule_with(scheduled) end

---Says whether `operations` may block, because no other task can run.
---@param alone boolean
function engine.set_alone(alone) end

---Wraps a string so that it is sent as bytes.
---@param text string
---@return userdata
function engine.as_bytes(text) end

---An entry of a received table, to be sent by itself. It is wrapped by `as_bytes` if it was
---received as bytes.
---@param received table
---@param key any
---@param keep_nil? boolean an entry that came as nil is given as something that is sent as nil
---@return any
function engine.as_received(received, key, keep_nil) end

---@return coord.Simulator
function engine.simulator() end

---@param timeout number if negative, it does not look for new events
---@return integer tag 0 for none
function engine.next(timeout) end

return engine
