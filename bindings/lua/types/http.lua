---@meta coord.http
-- The C module `coord.http`. A failure returns nil and a message, as `io.open` does.

---@class coord.HttpRequest
---@field method "GET"|"HEAD"|"other"
---@field target string as it was sent
---@field host? string
---@field authorization? string

---@class coord.HttpServer
local Server = {}

---Reads and writes until there is a request with no reply, and returns the oldest.
---@param descriptor integer when this is readable it returns at once
---@param wait boolean false has it return at once anyway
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
