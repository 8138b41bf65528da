-- The agent on a host other than the coordinator's. It reports the host's resources. With no shared
-- file system, it fetches the script's files and gives its workers a local run directory, both in
-- one temporary folder. cluster/init.lua is the coordinator's side.
local engine = require "coord.engine"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local probes = require "coord.agent.probes"
local process = require "coord.runtime.process"
local rpc = require "coord.runtime.rpc"
local services = require "coord.agent.services"
local shipping = require "coord.runtime.shipping"
local sys = require "coord.sys"
local tables = require "coord.runtime.tables"

local joining = {}

local PRIVATE = tonumber("700", 8)
-- An agent that has been told to leave waits this long for its reply to be delivered.
local DISMISSED_WITHIN = 2
local FETCH_ATTEMPTS, FETCH_PAUSE = 3, 0.1
local ASK_EVERY = 0.05

---@class coord.JoinOptions
---@field join string
---@field token_file string
---@field advertise? string
---@field timeout? number
---@field transport? string
---@field quiet? boolean
---@field as_torchrun? boolean its workers start in its directory; it exits with the run's status
---@field place? integer its number among the hosts
---@field job? string its --rdzv-id
---@field handed? boolean the coordinator hands the token out, so `token_file` names no file

local say = require("coord.runtime.output").say

---@param method string
---@return any
local function ask(method, args)
  return ops.rpc.call("main", "coord." .. method, args)
end

---Returns a method that forwards calls to the coordinator and caches the answers, so that many
---workers cause one request. Failures are not cached.
---@param method string
---@return function
local function cached(method)
  local answers = {}
  local function fetch(name)
    for attempt = 1, FETCH_ATTEMPTS do
      local fetched, answer = pcall(ask, method, name)
      if fetched then
        return answer
      elseif attempt == FETCH_ATTEMPTS then
        answers[name or ""] = nil
        error(answer, 0)
      end
      ops.worker.sleep(FETCH_PAUSE * attempt)
    end
  end
  return function(name)
    answers[name or ""] = answers[name or ""] or future.spawn(true, fetch, name)
    return answers[name or ""]:wait()
  end
end

---What the workers have written into their run directory, if it is not the coordinator's.
---@param scratch string
---@return coord.Shipped[]
local function written_in(scratch)
  local root = scratch .. "/run"
  return shipping.manifest(root, { "" }, function(path, real)
    return path == "" or real == root .. "/" .. path
  end)
end

---Removes the temporary folder, except for files that workers wrote and the coordinator lacks.
---@param scratch string
---@return boolean kept
local function clean_up(scratch)
  for _, entry in ipairs(written_in(scratch)) do
    if not entry.folder then
      files.remove_tree(scratch .. "/files")
      files.remove_tree(scratch .. "/projects")
      return true
    end
  end
  files.remove_tree(scratch)
  return false
end

---Chooses the working and run directories of this host's workers, and makes those that are not
---shared with the coordinator.
---@param terms coord.Terms
---@param scratch string
---@param options coord.JoinOptions
---@return { folder: string?, run_dir: string? }
local function prepare_folders(terms, scratch, options)
  local places = { folder = options.as_torchrun and sys.realpath(".") or nil }
  local shares_run_dir = files.read(terms.run_dir .. "/live.json") == terms.live
  local facts = sys.stat(terms.folder)
  local same_folder = shares_run_dir and facts and facts.identity:match(":.*") == terms.inode
  local has_folder = same_folder or (facts and not terms.has_files)
  if shares_run_dir and (has_folder or places.folder) then
    return places
  end
  local made, problem = sys.mkdir(scratch, PRIVATE)
  if made and not shares_run_dir then
    places.run_dir = scratch .. "/run"
    made, problem = files.make_folders(places.run_dir .. "/logs")
  end
  if not made then
    errors.raise("io", "no temporary folder could be made: %s; set TMPDIR to another", problem)
  elseif not has_folder and not places.folder then
    places.folder = scratch .. "/files"
    shipping.fetch_into(ask("manifest"), function(cursor)
      return ask("stretch", cursor)
    end, places.folder)
  end
  return places
end

---Fetches the files of a client of the pool.
---@param order { project: integer, manifest: coord.Shipped[] }
---@param root string
---@return string root
local function take_project(order, root)
  local fetched, problem = pcall(shipping.fetch_into, order.manifest, function(cursor)
    return ask("pool", { verb = "fetch", project = order.project, cursor = cursor })
  end, root)
  if not fetched then
    files.remove_tree(root)
    error(problem, 0)
  end
  return root
end

---Takes part in the run until it is told to leave, or the run is out of reach.
---@param about table
---@param scratch string
---@param options coord.JoinOptions
---@return coord.Dismissal
local function take_part(about, scratch, options)
  local written, dismissal, told_to_leave = {}, nil, future.new()
  services.provide(about.address)
  rpc.provide {
    script = cached("script"),
    module = cached("module"),
    manifest = function()
      written = written_in(scratch)
      return written
    end,
    stretch = function(cursor)
      return shipping.read(scratch .. "/run", written, cursor)
    end,
    take_project = function(order)
      return take_project(order, ("%s/projects/%d"):format(scratch, order.project))
    end,
    drop_project = function(project)
      files.remove_tree(("%s/projects/%d"):format(scratch, project))
    end,
    leave = function(told)
      dismissal = told
      told_to_leave:resolve()
    end,
  }
  local terms = ask("apply", about)
  local prepared, places = pcall(prepare_folders, terms, scratch, options)
  if not prepared then
    pcall(ask, "withdraw", { name = about.name, why = errors.message(places) })
    error(places, 0)
  end
  about.folder, about.run_dir = places.folder, places.run_dir
  local name = ask("enter", about)
  if not options.quiet then
    say("joined '%s' at %s as %s", terms.name, options.join, name)
  end
  local _, ended = pcall(told_to_leave.wait, told_to_leave)
  pcall(ops.worker.sleep, DISMISSED_WITHIN) -- this raises when the link ends
  if not dismissal then
    local why = errors.message(ended):gsub("^.-: ", "")
    errors.raise(
      "peer_lost",
      "lost the run at %s (%s); its workers here are killed",
      options.join,
      why
    )
  end
  return dismissal --[[@as coord.Dismissal]]
end

---@param description coord.HostDescription
---@param options coord.JoinOptions
---@return table about what the coordinator is told of this host
local function connect(description, options)
  local settings = tables.pick(options, "join token_file advertise timeout transport")
  local deadline = engine.now() + (options.timeout or 0)
  local linked, address = pcall(engine.host, settings)
  while options.handed and errors.is(address, "not_found") and engine.now() < deadline do
    sys.pause(ASK_EVERY)
    linked, address = pcall(engine.host, settings)
  end
  if not linked then
    local problem = address --[[@as any]]
    if errors.is(problem, "timeout") then
      problem.message = problem.message
        .. "; check that the coordinator runs with --listen there, or wait longer with --timeout"
    end
    error(problem, 0)
  end
  local about = {
    version = engine.version,
    pid = sys.identity(),
    executable = sys.realpath("/proc/self/exe"),
    address = address:match("%[?([^ %[%]]*)%]?:%d+$"),
    as_torchrun = options.as_torchrun,
    place = options.place,
    job = options.job,
    inspectable = true,
  }
  about.interface = sys.interface(about.address) or sys.interface(sys.route(about.address) or "")
  return tables.copy(description, about)
end

---@param description coord.HostDescription
---@param options coord.JoinOptions
---@return integer status
function joining.run(description, options)
  local scratch = files.temporary_name("coord-")
  local _ <close> = errors.finally(probes.remove_folder)
  local guarded = engine.guard()
  if guarded then
    if clean_up(scratch) then
      say("what the workers wrote into their run directory is kept in %s/run", scratch)
    end
    return guarded
  end
  sys.survive_writes()
  local about = connect(description, options)
  local ran, dismissal = pcall(process.run, function()
    return take_part(about, scratch, options)
  end)
  engine.close()
  if ran and dismissal.fetched then
    files.remove_tree(scratch)
  end
  clean_up(scratch) -- the guard process does this too, but it may have been killed
  if not ran then
    error(dismissal, 0)
  elseif not options.quiet then
    say("%s", dismissal.words)
  end
  return options.as_torchrun and dismissal.status or 0
end

return joining
