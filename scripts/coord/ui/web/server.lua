-- The routes of `coord web`, and their authorization. Every route is read-only.
local errors = require "coord.runtime.errors"
local json = require "coord.json"
local page = require "coord.ui.web.page"
local prometheus = require "coord.ui.web.prometheus"

local server = {}

local LOOPBACK = { ["127.0.0.1"] = true, localhost = true, ["[::1]"] = true }
local STATUSES = { invalid = 400, not_found = 404, timeout = 503 }
local TEXT, JSON = "text/plain; charset=utf-8", "application/json"
local PLOT_BINS, LOG_BYTES = 400, 64 << 10
-- The page pauses for this many times the CPU time that its last round of requests took.
local PAUSE_FACTOR, LEAST_PAUSE, MOST_PAUSE = 200, 1, 20
-- A request that read this many bytes of metrics is not typical, so its CPU time is not counted.
local BACKLOG = 4 << 20

---@class coord.WebServer
---@field board coord.Board
---@field token string
---@field spent number CPU time since the page last asked for the state

---@alias coord.Query table<string, string>

---@param query coord.Query
---@param name string
---@return string
local function required(query, name)
  return query[name] or errors.raise("invalid", "the request needs '%s'", name)
end

---@param query coord.Query
---@param name string
---@return number?
local function number(query, name)
  local value = tonumber(query[name] or "")
  if query[name] and not (value and math.abs(value) < math.huge) then
    errors.raise("invalid", "'%s' must be a number", name)
  end
  return value
end

---@param query coord.Query
---@param name string
---@return integer?
local function offset(query, name)
  local value = math.tointeger(number(query, name))
  if query[name] and not (value and value >= 0) then
    errors.raise("invalid", "'%s' must be a whole number, from 0", name)
  end
  return value
end

---@type table<string, fun(self: coord.WebServer, query: coord.Query): string, string>
local ROUTES = {}

ROUTES["/"] = function()
  return page.make(), "text/html; charset=utf-8"
end

ROUTES["/metrics"] = function(self)
  return prometheus((self.board:look())), "text/plain; version=0.0.4; charset=utf-8"
end

ROUTES["/api/state"] = function(self)
  local state = self.board:state()
  local pause = state.loading < 1 and 0 or math.max(PAUSE_FACTOR * self.spent, LEAST_PAUSE)
  state.every, self.spent = math.min(pause, MOST_PAUSE), 0
  return json.encode(state), JSON
end

ROUTES["/api/plot"] = function(self, query)
  local wanted = { axis = query.axis or "step", workers = query.workers, bins = PLOT_BINS }
  wanted.from, wanted.to = number(query, "from"), number(query, "to")
  if wanted.axis ~= "step" and wanted.axis ~= "time" then
    errors.raise("invalid", "'axis' must be step or time")
  end
  return json.encode(self.board:plot(required(query, "key"), wanted)), JSON
end

ROUTES["/api/topology"] = function(self, query)
  return json.encode(self.board:topology(required(query, "group"))), JSON
end

ROUTES["/api/log"] = function(self, query)
  local range = { from = offset(query, "from"), before = offset(query, "before") }
  return json.encode(self.board:log(required(query, "worker"), LOG_BYTES, range)), JSON
end

---@param target string
---@return string path
---@return coord.Query
local function parse(target)
  local query = {}
  for name, text in (target:match("%?(.*)") or ""):gmatch("([^&=]+)=([^&]*)") do
    query[name] = text:gsub("%+", " "):gsub("%%(%x%x)", function(code)
      return string.char(tonumber(code, 16))
    end)
  end
  return target:match("^[^?]*"), query
end

---Compares in constant time.
---@param given? string
---@param token string
---@return boolean
local function is_token(given, token)
  local difference = given and #given == #token and 0 or 1
  for i = 1, #token do
    difference = difference | (token:byte(i) ~ (given and given:byte(i) or 0))
  end
  return difference == 0
end

---Checking the Host header defeats DNS rebinding. The port is not checked, since a tunnel may
---change it.
---@param host? string
---@return boolean
local function is_loopback(host)
  return LOOPBACK[(host or ""):lower():gsub(":%d+$", "")] or false
end

---@param self coord.WebServer
---@param request coord.HttpRequest
---@return integer status
---@return string body
---@return string? type
local function decide(self, request)
  local path, query = parse(request.target)
  local bearer = (request.authorization or ""):match("^[Bb]earer +(%S+)%s*$")
  if not is_loopback(request.host) then
    return 403, "coord web answers only to the names 127.0.0.1 and localhost.\n"
  elseif not (is_token(query.token, self.token) or is_token(bearer, self.token)) then
    return 401, "This needs the token. Open the whole link that `coord web` printed.\n"
  elseif request.method == "other" then
    return 405, "coord web only reads.\n"
  elseif not ROUTES[path] then
    return 404, "There is no such page.\n"
  end
  local answered, body, kind = pcall(ROUTES[path], self, query)
  if answered then
    return 200, body, kind
  elseif errors.is(body) then
    local problem = body --[[@as table]]
    return STATUSES[problem.code] or 500, problem.message .. "\n"
  end
  return 500, ("The run's records cannot be shown: %s\n"):format(body)
end

---@param board coord.Board
---@param token string
---@return fun(request: coord.HttpRequest): integer, table<string, string>, string
function server.new(board, token)
  local self = { board = board, token = token, spent = 0 }
  return function(request)
    local clock, read = os.clock(), board.series.offset
    local status, body, kind = decide(self, request)
    if request.target:find("^/api/") and board.series.offset - read < BACKLOG then
      self.spent = self.spent + os.clock() - clock
    end
    local headers = {
      ["Content-Type"] = kind or TEXT,
      ["Content-Length"] = tostring(#body),
      ["Cache-Control"] = "no-store",
      ["Content-Security-Policy"] = "frame-ancestors 'none'",
      ["Referrer-Policy"] = "no-referrer",
      ["X-Content-Type-Options"] = "nosniff",
      ["WWW-Authenticate"] = status == 401 and "Bearer" or nil,
      Allow = status == 405 and "GET, HEAD" or nil,
    }
    return status, headers, request.method == "HEAD" and "" or body
  end
end

return server
