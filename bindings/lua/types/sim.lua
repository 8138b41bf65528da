---@meta coord.sim.world
-- The C module `coord.sim.world`, which only a simulated process has, and the simulator itself. A
-- host is given by the simulator's number for it, from 0. A function that injects a fault returns
-- whether it found its target.

---@class coord.World
---@field seed integer
---@field bound_descriptor integer becomes readable when a bound is reached
local world = {}

---@param host integer
---@param contact table for `coord.sim.agent`
---@return integer pid
function world.start_agent(host, contact) end

---Starts a process that no agent supervises, such as a guest.
---@param host integer
---@param order { path: string, module: string } all of which the module's function is given
---@return integer pid
function world.start_program(host, order) end

---@param pid integer
---@param seconds number
---@return boolean
function world.stall(pid, seconds) end

---@param host integer
---@return boolean
function world.crash(host) end

---@param host integer
---@param seconds number
---@return boolean
function world.partition(host, seconds) end

---@param from integer
---@param to integer
---@param seconds number
---@return boolean
function world.cut(from, to, seconds) end

---@param host integer
---@param other integer
---@return boolean
function world.reset(host, other) end

---@param seconds number
---@return boolean
function world.delay(seconds) end

---@return number from 0 to below 1
function world.random() end

---@return number progressed when a process last started, ended or completed a user's call
---@return number waiting the share of the workers' time in which they waited for others
---@return integer events
function world.count() end

---@return integer messages
---@return integer coordinator_messages
---@return integer coordinator_bytes
function world.traffic() end

---Whether any event is scheduled, other than heartbeats and coord's own sleeps that end within
---`horizon`.
---@param horizon number
---@return boolean
function world.expectant(horizon) end

---@return string? message about the bound that has been reached
function world.bound() end

---@param summary table
function world.sum_up(summary) end

---@class coord.Simulator
---@field run fun(settings: table, records: file*?, room: integer?): integer, table?, string?
---@field start fun(body: function, ...): integer?, string? calls it in a fork of this process
---@field await fun(): integer?, integer a pid and its signal, or nil and a stop signal
---@field temporary_folder fun(): string?, string?

return world
