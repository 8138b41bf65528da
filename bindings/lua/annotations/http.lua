---@meta coord.http
-- The C module `coord.http`. A failure returns nil and a message, as `io.open` does.

---@class coord.HttpRequest
---@field method "GET"|"HEAD"|"other"
---@field target string as it was sent
---@field host? string
---@field authorization? string

---@class coord.HttpServer
local Server = {}

---Reads and writes what it can, and returns the oldest request that has no reply.
---@param descriptor integer a wait ends when this is readable
---@param wait boolean for there to be a request
---@return coord.HttpRequest?
function Server:take(descriptor, wait) end

---Answers that request. The answer is sent by the next `take`.
---@param status integer
---@param headers table<string, string>
---@param body string
function Server:reply(status, headers, body) end

---@class coord.HttpModule
local http = {}

---Listens on 127.0.0.1.
---@param port integer 0 for any
---@return coord.HttpServer? server
---@return integer|string port
function http.listen(port) end

return http
