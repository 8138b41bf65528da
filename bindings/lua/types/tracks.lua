---@meta coord.tracks
-- The C module `coord.tracks`. A track holds one worker's points of one metric.

---@class coord.Track
---@field add fun(self: coord.Track, value: number, step: number?, time: number)
---@field last fun(self: coord.Track): number, number?, number its latest value, step and time
---@field counts fun(self: coord.Track): integer, integer, integer values, those not finite, points
---@field thin fun(self: coord.Track) merges pairs of points, and doubles the values in later ones

---@class coord.TracksModule
local tracks = {}

---@return coord.Track
function tracks.new() end

---Adds the lines of a `metrics.jsonl` to their tracks. A line that has no track yet, or is not in
---the exact form that coord writes, is passed to `other`.
---@param text string
---@param known table<string, table<string, coord.Track>> by name, then by worker
---@param other fun(line: string)
---@param skipped? integer bytes at the start of `text`
---@return string rest what follows the last newline
function tracks.scan(text, known, other, skipped) end

---@param list coord.Track[]
---@param axis "step"|"time"
---@return number? from nil if there is no point on that axis
---@return number to
function tracks.extent(list, axis) end

---Divides a range evenly, and sums up the points in each part that has any.
---@param list coord.Track[]
---@param axis "step"|"time"
---@param from number
---@param to number
---@param count integer at most 4,096
---@return table<integer, number[]> bins where its first point is, then the least, mean and most
function tracks.bins(list, axis, from, to, count) end

return tracks
