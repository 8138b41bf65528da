---@meta coord.engine
-- The C module `coord.engine`: a Lua state's attachment to a run. Failures are raised.

---One entry of the engine's table of operations.
---@class coord.Operation
---@field kind string
---@field verb string
---@field start fun(steady: boolean, ...): userdata, boolean the operation, and its option `async`
---@field meta? table for an open, the metatable of what it opens

---@class coord.EngineModule
---@field version string
---@field error_meta table
---@field list_meta table marks a table as a list, also when it is empty
---@field operations coord.Operation[]
local engine = {}

---Becomes a coordinator, or with `join` an agent. In a host program's engine it is that.
---@param options table the fields of coord_engine_options
---@return string address
---@return string token_file
function engine.host(options) end

---Attaches as a guest, or with no options as the worker that the environment names.
---@param options? { address: string, token_file: string?, timeout: number? }
function engine.connect(options) end

function engine.close() end

---Forks an agent under its guard.
---@return integer? status nil in the child; in the parent, once the child has ended
function engine.guard() end

---@return string name
---@return table profile
function engine.self() end

---@return number
function engine.now() end

---@return boolean
function engine.stopping() end

---@param word string
---@param names string[]
---@return string? name the one that `word` is a misspelling of
function engine.nearest(word, names) end

---Raises unless the value can travel.
---@param value any
function engine.check_value(value) end

---Frees a complete operation.
---@param op userdata
---@return boolean ok
---@return any ... its results, or its error
function engine.results(op) end

---Has `next` return the tag once the operation is complete.
---@param op userdata
---@param tag integer
---@return boolean running false if it is complete already
function engine.notify(op, tag) end

---@param op userdata
function engine.cancel(op) end

---Passes a barrier if the others come at once. After nil the caller must start the wait.
---@param barrier userdata
---@return integer? generation
function engine.pass(barrier) end

---@param timeout number if negative, it does not look for new events
---@return integer tag 0 for none
function engine.next(timeout) end

return engine
