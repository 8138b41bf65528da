-- The coordinator hears of a worker's first sign of progress, and of its last one or of one just
-- before that. It hears of few of them, however many there are.
local coord = require "coord"
local journal = require "journal"

local workload = {}

local EVERY, SLACK = 0.2, 0.01

function workload.run()
  for _ = 1, 6 do
    journal.note("sign")
    for _ = 1, math.random(5) do
      coord.progress()
    end
    coord.sleep(math.random() ^ 3 * 0.25)
  end
end

function workload.main()
  local progress = package.loaded["coord.diagnose.progress"]
  workload.note = workload.note or progress.note
  function progress.note(run, member)
    journal.note("heard", member.name, member.attempt)
    workload.note(run, member)
  end
end

function workload.check(history)
  local heard, first, last, latest = {}, {}, {}, {}
  for _, note in ipairs(history:notes_of "heard") do
    local life = history:life(note[1], note[2])
    heard[life], latest[life] = (heard[life] or 0) + 1, history:time(note.at)
  end
  for _, note in ipairs(history:notes_of "sign") do
    first[note.life], last[note.life] = first[note.life] or note.at, note.at
  end
  for _, life in ipairs(history.lives) do
    local span = first[life] and history:time(life.seen) - history:time(first[life])
    local most = span and 1 + span / EVERY or 0
    history:expect((heard[life] or 0) <= most, life.seen, "%s was heard too often", life.who)
    if life.state == "completed" and last[life] then
      local lag = history:time(last[life]) - (latest[life] or -math.huge)
      history:expect(lag <= EVERY + SLACK, last[life], "%s was not heard", life.who)
    end
  end
end

return workload
