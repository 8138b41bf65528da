-- A client's files. It sends them once to the coordinator, which keeps them in the run directory;
-- a host that cannot see that fetches them for its first actor. They go when the client does.
local clients = require "coord.pool.clients"
local errors = require "coord.runtime.errors"
local files = require "coord.runtime.files"
local future = require "coord.runtime.future"
local ops = require "coord.runtime.ops"
local shipping = require "coord.runtime.shipping"

local projects = {}

---@class coord.Project
---@field id integer
---@field root string
---@field manifest coord.Shipped[]
---@field received coord.Future
---@field wanted coord.Future ready, with a cursor, when the next stretch is wanted
---@field fed? coord.Future
---@field copies table<coord.Host, coord.Future> the folder on each host that has asked for them

---@param pool coord.Pool
---@return string
local function folder_of(pool)
  return pool.run.directory.path .. "/.projects"
end

---Removes what the run directory holds of them.
---@param pool coord.Pool
function projects.sweep(pool)
  files.remove_tree(folder_of(pool))
end

---@param pool coord.Pool
---@param id any
---@return coord.Project
local function find(pool, id)
  return pool.projects[id or false] or error(errors.new("closed", "its client has gone"), 0)
end

---@param project coord.Project
---@return { project: integer, cursor: coord.Cursor?, stretch: integer } with no cursor at the end
local function next_want(project)
  future.gather({ project.wanted, project.received }, 1, math.huge)
  local want = { project = project.id, stretch = shipping.STRETCH }
  if future.settled(project.received) then
    project.received:wait()
  else
    want.cursor, project.wanted = project.wanted:wait(), future.new()
  end
  return want
end

---@param pool coord.Pool
---@param order { manifest: coord.Shipped[] }
---@param caller string
function projects.offer(pool, order, caller)
  errors.expect(order.manifest, "table", "a manifest")
  local client = clients.of(pool, caller)
  pool.made.projects = pool.made.projects + 1
  local id = pool.made.projects
  local project = { id = id, manifest = order.manifest, wanted = future.new(), copies = {} }
  project.root = ("%s/%d"):format(folder_of(pool), id)
  project.received = future.spawn(true, shipping.fetch_into, order.manifest, function(cursor)
    project.fed = future.new()
    project.wanted:resolve(cursor)
    return project.fed:wait()
  end, project.root)
  future.listen(project.received, function() end) -- its failure is the client's
  pool.projects[id] = project
  table.insert(client.projects, project)
  return next_want(project)
end

---@param pool coord.Pool
---@param order { project: integer, pieces: string[] }
function projects.feed(pool, order)
  local project = find(pool, order.project)
  project.fed:resolve(order.pieces)
  return next_want(project)
end

---@param pool coord.Pool
---@param order { project: integer, cursor: coord.Cursor }
---@return string[]
function projects.stretch(pool, order)
  local project = find(pool, order.project)
  return shipping.read(project.root, project.manifest, order.cursor)
end

---Where the calling actor finds its client's files, once they are on its host.
---@param pool coord.Pool
---@param caller string
---@return string
function projects.settle(pool, _, caller)
  local actor = pool.actors[caller]
  local project = find(pool, actor and actor.python.project)
  local host = actor.member.host --[[@as coord.Host]]
  if not host.run_dir then
    return project.root
  end
  local copy = project.copies[host]
  if not copy or future.fault(copy) then
    local order = { project = project.id, manifest = project.manifest }
    copy = ops.rpc.call(host.agent, "coord.take_project", order, { async = true })
    project.copies[host] = copy
  end
  return copy:wait()
end

---@param pool coord.Pool
---@param client coord.Client
function projects.remove_all(pool, client)
  for _, project in ipairs(client.projects) do
    pool.projects[project.id] = nil
    project.received:cancel()
    pcall(project.received.wait, project.received)
    files.remove_tree(project.root)
    for host, copy in pairs(project.copies) do
      future.spawn(true, pcall, function() -- a host that is lost has tidied up by itself
        ops.rpc.call(host.agent, "coord.drop_project", copy:wait() and project.id)
      end)
    end
  end
end

return projects
