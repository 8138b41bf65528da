local engine = require "coord.engine"
local guest = require "coord.ui.guest"
local output = require "coord.runtime.output"
local overview = require "coord.ui.top.overview"
local pager = require "coord.ui.top.pager"
local panes = require "coord.ui.top.panes"
local screen = require "coord.ui.top.screen"
local sys = require "coord.sys"
local view = require "coord.ui.view"

local top = { summary = "Watch a run in the terminal.", define = guest.define }

local EVERY, LOG_EVERY = 1, 0.25
-- A large run is drawn less often: the pause is at least this many times the CPU time it takes.
local PAUSE_FACTOR = 100
-- From another host, a run on a shared file system with no locks reads as killed.
local UNFINISHED = { running = true, stopping = true, killed = true }

---@param snapshot coord.Snapshot
local function print_plain(snapshot)
  io.stdout:setvbuf("full")
  output.lines(panes.heading(snapshot))
  for _, pane in ipairs(panes.make(snapshot, overview.new())) do
    if pane.lines[1] then
      output.lines { "", pane.heading }
      output.lines(pane.lines)
    end
  end
end

---@param source coord.Watched
---@param main coord.Overview
---@param log? coord.Pager
---@return number pause
local function refresh(source, main, log)
  local began = os.clock()
  if log then
    log:refresh(source)
  elseif UNFINISHED[main.snapshot.status] then
    main:show(source:snapshot { quick = true })
  end
  return math.max(log and LOG_EVERY or EVERY, math.min(PAUSE_FACTOR * (os.clock() - began), 10))
end

---@param source coord.Watched
---@param first coord.Snapshot
---@return integer status
local function watch(source, first)
  local main, log, due = overview.new(), nil, engine.now() + EVERY / 2
  local terminal <close> = screen.open()
  main:show(first)
  while true do
    if engine.now() >= due then
      due = refresh(source, main, log) + engine.now()
    end
    terminal:draw(
      log and log:render(terminal.width, terminal.height) or main:render(terminal.height)
    )
    local keys, signal = terminal:await(due - engine.now())
    if signal then
      return 128 + signal
    end
    for _, key in ipairs(keys) do
      local outcome = not log and main:press(key)
      if outcome == true then
        return 0
      elseif outcome or (log and not log:press(key, terminal.height)) then
        log, due = outcome and pager.new(outcome --[[@as string]]) or nil, 0
      end
    end
  end
end

---@param options table
---@return integer
function top.run(options)
  local source <close> = view.open(options)
  if options.json then
    output.json(source:snapshot())
  elseif not (sys.stat(1) or {}).terminal or os.getenv("TERM") == "dumb" then
    print_plain(source:snapshot())
  else
    return watch(source, source:snapshot { quick = true })
  end
  return 0
end

return top
