---@meta coord
-- `require "coord"`, for editors that use the Lua language server.

---"group", "group/3", a glob such as "roll*/*", "main", or a list of those.
---@alias coord.Selector string | string[]

---@alias coord.Tensors coord.Tensor | table<any, coord.Tensor>

---The last argument of every call that can wait.
---@class coord.Options
---@field timeout? number seconds; 0 tries once
---@field async? boolean return a future instead

---@class coord.WaitOptions: coord.Options
---@field from? coord.Selector the wait fails once all of these have ended

---What a failed call raises.
---@class coord.Error
---@field code "timeout"|"peer_lost"|"deadlock"|"mismatch"|"remote"|"stopped"|"cancelled"|"not_found"|"exists"|"invalid"|"limit"|"denied"|"closed"|"io"
---@field message string
---@field missing? string[] after `timeout`: those who had not arrived
---@field worker? string after `peer_lost` and `remote`
---@field cycle? string[] after `deadlock`
---@field traceback? string after `remote`

---@class coord.Future
---@field wait fun(self: coord.Future, options?: coord.Options): ... Its results, or raises its error.
---@field ready fun(self: coord.Future): boolean
---@field cancel fun(self: coord.Future)
---@field resolve fun(self: coord.Future, ...) Settles one from `coord.future`.
---@field fail fun(self: coord.Future, problem: any) Fails one from `coord.future`.

---@class coord.Reply
---@field worker string
---@field ok boolean
---@field value any
---@field error? coord.Error

---@class coord.CallOptions: coord.Options
---@field more? boolean it may be held back, to travel with the calls that follow

---@class coord.CallAllOptions: coord.Options
---@field each? table<string, any> arguments by worker, in place of the shared ones

---@class coord.WaitForOptions: coord.Options
---@field count? integer

---@class coord
---@field version string
---@field store coord.Store The run's keys.
---@field gpu coord.Gpu
local coord = {}

---Declares the script's `key=value` arguments; each takes the type of its default.
---@generic T: table
---@param defaults T
---@return T
function coord.args(defaults) end

---Declares the experiment, which the script returns.
---@param fields coord.Experiment
---@return coord.Experiment
function coord.experiment(fields) end

---A zeroed tensor.
---@param dtype coord.Dtype
---@param shape integer[]
---@param options? { device: string? } "cpu", or such as "cuda:0"
---@return coord.Tensor
function coord.tensor(dtype, shape, options) end

---@param name string
---@param options? coord.BarrierOptions
---@return coord.Barrier
function coord.barrier(name, options) end

---A matrix of flags.
---@param name string
---@param options? coord.FlagsOptions
---@return coord.Flags
function coord.flags(name, options) end

---@param name string
---@param options? coord.CountersOptions
---@return coord.Counters
function coord.counters(name, options) end

---The latest value of each of some slots.
---@param name string
---@param options? coord.BufferOptions
---@return coord.Buffer
function coord.buffer(name, options) end

---A bounded queue, first in first out.
---@param name string
---@param options? coord.QueueOptions
---@return coord.Queue
function coord.queue(name, options) end

---Averaging with the neighbours in the group's topology.
---@param name string
---@param options? coord.GossipOptions
---@return coord.Gossip
function coord.gossip(name, options) end

---The workers that take part in collectives; by default the caller's group.
---@param selector? coord.Selector
---@param options? coord.TeamOptions
---@return coord.Team
function coord.team(selector, options) end

---A table of parameters, spread over servers.
---@param name string
---@param options? coord.ParamsOptions
---@return coord.Params
function coord.params(name, options) end

---Answers calls of the method, each as a task of its own.
---@param method string
---@param handler fun(args: any, caller: string): any
function coord.handle(method, handler) end

---Answers calls until this worker is stopped.
---@param options? coord.Options
function coord.serve(options) end

---Runs a worker's handler at most once, and returns its value.
---@param worker string
---@param method string
---@param args? any
---@param options? coord.CallOptions
---@return any
function coord.call(worker, method, args, options) end

---@param selector coord.Selector
---@param method string
---@param args? any
---@param options? coord.CallAllOptions
---@return coord.Reply[]
function coord.call_all(selector, method, args, options) end

---Runs `body(...)` as a task of its own.
---@param body function
---@return coord.Future
function coord.spawn(body, ...) end

---A future to settle by hand.
---@return coord.Future
function coord.future() end

---Waits until `count` of the futures, by default one, are ready.
---@param futures coord.Future[]
---@param options? coord.WaitForOptions
---@return coord.Future[] done
---@return coord.Future[] pending
function coord.wait(futures, options) end

---Puts `transform(item)` on `to` for each item of `from`, until that is closed.
---@param from coord.Queue
---@param transform fun(item: any): any
---@param to? coord.Queue
---@return coord.Future
function coord.stage(from, transform, to) end

---@param seconds number
---@param options? coord.Options
function coord.sleep(seconds, options) end

---Seconds on this worker's monotonic clock.
---@return number
function coord.now() end

---@return coord.Worker
function coord.self() end

---Records a point in the run's metrics.
---@param name string
---@param value number
---@param step? number
function coord.metric(name, value, step) end

---Gives a sign of progress, which shows that this worker is not hung. It never waits.
function coord.progress() end

---Sets this worker's result, or in `main` the run's.
---@param value any
function coord.result(value) end

---Says that this worker is ready, in a group with `ready = "call"`.
function coord.ready() end

---Whether the run, or this worker, has been asked to stop.
---@return boolean
function coord.stopping() end

return coord
