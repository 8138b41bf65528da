-- Namespaces against the manual: those who have the same one share keys and objects, and nobody
-- else sees those, or their workers.

-- A count includes every `add` of its namespace that had returned, and none that had not begun.
local function check_count(history, call)
  local least, most = 1, 0
  for _, other in ipairs(history.calls) do
    if other.args[1] == call.args[1] and other.args[2] == call.args[2] then
      least = least + (other.results and other.to < call.from and 1 or 0)
      most = most + (other.from < call.to and 1 or 0)
    end
  end
  local count = call.results[1]
  local text = "the %s of %s is at %d, and not from %d to %d"
  local holds = least <= count and count <= most
  history:expect(holds, call.to, text, call.args[2], call.args[1], count, least, most)
end

-- `left` has the keys that `main` sees once every guest has gone.
return function(history, left)
  local namespaces, used = {}, {}
  for _, note in ipairs(history:notes_of("client")) do
    namespaces[tostring(note[1])] = note[2]
  end
  for _, call in ipairs(history.calls) do
    if call.results then
      check_count(history, call)
      used[call.args[1]] = call.to
    end
  end
  for _, note in ipairs(history:notes_of("keys")) do
    for key, writer in pairs(note[2]) do
      history:expect(writer == note[1], note.at, "%s sees the key %s of %s", note[1], key, writer)
    end
  end
  for _, note in ipairs(history:notes_of("glob")) do
    for _, name in ipairs(note[2]) do
      local owner = namespaces[name:match("^A_(%d+)")]
      history:expect(owner == note[1], note.at, "a glob of %s matches %s", note[1], name)
    end
  end
  for namespace, at in pairs(used) do
    local lasts = not namespace:find("^guest/")
    local text = lasts and "%s has been emptied" or "%s has not been emptied"
    history:expect((left[namespace .. "/uses"] ~= nil) == lasts, at, text, namespace)
  end
end
