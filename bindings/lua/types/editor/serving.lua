---@meta serving
-- Several models on one device, scheduled by a Lua policy.

---A range of one query's segments.
---@class serving.Part
---@field model string
---@field first integer from 0
---@field last integer excluded
---@field batch integer
---@field length? integer of a sequence

---@alias serving.Group serving.Part[] at most one part of each model

---A waiting query. As a part, it stands for all its remaining segments.
---@class serving.Query: serving.Part
---@field arrived number
---@field deadline number

---@class serving.NodeView
---@field name string
---@field rank integer
---@field weight number
---@field load integer the queries that it has not answered

---Returns the group that starts at `now`, and the queries to drop.
---@alias serving.Policy fun(queues: serving.Query[][], predictor: serving.Predictor, now: number): serving.Group?, serving.Query[]?

---Returns nil to hold the query.
---@alias serving.Routing fun(query: serving.Query, nodes: serving.NodeView[]): serving.NodeView?

---A built-in's name, a .lua file, or source.
---@alias serving.Choice string | { source: string, name: string? }

---What a call of `query` returns.
---@class serving.Answer
---@field outcome "on_time"|"late"|"dropped"|"failed"
---@field output? any
---@field reason? string
---@field message? string
---@field node? string
---@field policy? string
---@field tries? integer

---@class serving.Summary
---@field queries integer
---@field on_time integer
---@field late integer
---@field dropped integer
---@field failed integer
---@field violated number the share that was not on time
---@field goodput number those on time, a second
---@field p50? number seconds
---@field p99? number
---@field target? number

---@class serving.Report
---@field seconds number
---@field policy? string
---@field all serving.Summary
---@field models table<string, serving.Summary>

---@class serving.Options
---@field predictor serving.Predictor
---@field workers? fun(model: string): table a group's `cmd` or `run`, `config` and `env`
---@field profile? serving.Profile in place of `workers`, for simulated ones
---@field models? string[] by default the predictor's
---@field targets? number | table<string, number> seconds; 0.15
---@field nodes? integer
---@field weights? number[] one for each node
---@field gpus? number that each node reserves
---@field policy? serving.Choice
---@field routing? serving.Choice
---@field capacity? integer queries that may wait for each model; 256
---@field patience? number seconds that a group may take; 10
---@field silence? number seconds after which a node is not used; 1
---@field rows? string the balancer's file
---@field metrics? boolean
---@field prefix? string for the groups' names

---@class serving.Load
---@field rate? number queries a second
---@field queries? integer
---@field rates? number[] | string one for each period, or a CSV file with the column `rate`
---@field period? number seconds; 60
---@field batches? integer[]
---@field lengths? integer[]
---@field seed? integer
---@field rows? string | false the file in the run directory
---@field metrics? boolean
---@field to? string the worker to call; the balancer

---@class serving.Service
---@field device_error? number the mean relative error of simulated workers on their profile
---@field load fun(self: serving.Service, load: serving.Load): serving.Report Sends Poisson arrivals, and waits until all have ended.
---@field report fun(self: serving.Service): serving.Report The balancer's, so far.
---@field stop fun(self: serving.Service)

---@class serving
---@field start fun(run: coord.Run, options: serving.Options): serving.Service Returns once it is ready.
---@field show fun(report: serving.Report): string
---@field set_policy fun(policy: serving.Choice) Replaces the scheduling policy of every node of the run.
---@field set_routing fun(routing: serving.Choice) Replaces the routing policy of every balancer of the run.
---@field policies table<string, serving.Policy> the built-in ones
---@field routing table<string, serving.Routing> the built-in ones
---@field heads fun(queues: serving.Query[][], key: fun(query: serving.Query): number): serving.Query[] The oldest of each queue, in rising order of `key`.
---@field prefix fun(query: serving.Query, last: integer): serving.Part The part that takes it up to the segment `last`.
local serving = {}

return serving
